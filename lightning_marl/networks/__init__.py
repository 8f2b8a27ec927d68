"""Networks stacked over (seed, agent)."""
