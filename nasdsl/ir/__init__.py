"""Immutable values that the stages of the compiler hand to one another."""
