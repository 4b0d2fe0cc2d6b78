"""What each column of a table holds. A kind applies only if all its cells have that form."""
