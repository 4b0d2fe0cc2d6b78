"""A stored run, read back: its ranked trials, and the jobs that train them."""
