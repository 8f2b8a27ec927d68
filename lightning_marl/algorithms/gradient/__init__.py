"""On-policy gradient methods."""
