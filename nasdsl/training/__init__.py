"""One job in, one outcome out."""
