"""From an expression to its value, making decisions on the way."""
