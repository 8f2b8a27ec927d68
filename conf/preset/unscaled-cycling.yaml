# Looking further ahead damps the cycle sooner.
algorithms: [cgd, lola, sos]
games: [pennies, rps]
settings:
  model:
    lookahead_lr: 2.0
