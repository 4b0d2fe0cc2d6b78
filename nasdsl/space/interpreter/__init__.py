"""Runs a model's statements, to make one candidate or to count them all."""
