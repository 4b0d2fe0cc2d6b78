"""A run as people see it: in the terminal, in a page and in TensorBoard."""
