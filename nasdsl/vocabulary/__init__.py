"""What a word of the language can take, and the words of the top level."""
