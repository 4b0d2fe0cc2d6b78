"""Real searches on Fashion-MNIST, beside KerasTuner and Optuna. Every time is a whole process."""
