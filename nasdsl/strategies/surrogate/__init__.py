"""The model behind `auto` and `bayesian`: what each candidate would score, and what to train."""
