"""External environments as games."""
