"""A search from start to end: it trains what the strategy orders, and stores the results."""
