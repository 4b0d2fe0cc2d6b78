"""Limits on a spec, far above real use. They keep a mistake from hanging the compiler."""

MAX_CHARACTERS = 200_000
"""In one file."""
MAX_TOKENS = 25_000
"""Words, numbers and signs in one statement."""
MAX_FILES = 50
"""A spec and its imports."""
MAX_NESTING = 40
"""Of braces, brackets, block calls and `else if`s."""
MAX_EXPRESSION_DEPTH = 120
"""Of operators, and of `let`s that name one another."""
MAX_STATEMENTS = 10_000
"""In a candidate, with every repetition and block call written out."""
MAX_NUMBER = 1e18
MAX_FACTORS = 1000
"""The values of a range such as `16:256:x2`."""
MAX_WAVES = 65_536
"""The width of sinusoidal positions, whose rates are written out."""
