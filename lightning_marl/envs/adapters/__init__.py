"""Outside environments as games."""
