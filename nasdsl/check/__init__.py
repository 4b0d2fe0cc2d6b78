"""From statements to a checked Spec."""
