"""From text to statements, and back."""
