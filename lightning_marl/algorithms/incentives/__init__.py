"""Learned incentives, and the baselines that they are compared with."""
