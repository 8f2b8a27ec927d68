"""Ways of learning against each other: as sweeps of line-ups, or as trials with exact gradients."""
