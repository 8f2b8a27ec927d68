"""The Game contract and the built-in games."""
