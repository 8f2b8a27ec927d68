"""The collector, its batches and the replay buffer."""
