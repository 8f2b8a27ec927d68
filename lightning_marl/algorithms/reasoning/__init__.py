"""Opponent modelling, recursive reasoning, and soft and Stein methods, on the replay learner."""
