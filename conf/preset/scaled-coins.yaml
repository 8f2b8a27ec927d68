# Unscaled steps barely move a network at the default rate, whichever rule is chosen.
algorithms: [mavpg, lola, sos]
games: [coin, coin_lola, coin_two]
settings:
  model:
    rms: true
