"""Mathematics as pure tensor functions. Axis 0 is always the seed, and seeds never mix."""
