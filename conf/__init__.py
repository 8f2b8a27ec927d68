"""The shipped settings."""
