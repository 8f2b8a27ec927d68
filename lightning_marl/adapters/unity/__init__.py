"""Unity ML-Agents, through its low-level API."""
