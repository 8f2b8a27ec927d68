"""Off-policy methods that learn from a replay buffer."""
