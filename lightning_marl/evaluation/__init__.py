"""Sampled and exact scores, cross-play, and intervals over seeds."""
