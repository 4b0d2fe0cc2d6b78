"""From a run's trials to model files, and from those to predictions."""
