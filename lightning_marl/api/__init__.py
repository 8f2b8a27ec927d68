"""From names and settings to runs. This file stays empty, so that `catalogue` imports without PyTorch."""
