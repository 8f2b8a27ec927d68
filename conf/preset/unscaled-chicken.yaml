# A crash costs 100, so gradients are large.
algorithms: [gda, cgd, lola, sos]
games: [chicken]
settings:
  model:
    lr: 0.05
