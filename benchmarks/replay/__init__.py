"""Replays search strategies on tables of trained candidates: `python -m benchmarks.replay`."""
