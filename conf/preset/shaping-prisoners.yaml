# Shaping pays only if the other agent is expected to learn fast.
algorithms: [mavpg, lola, sos]
games: [ipd, ipd_lio]
settings:
  model:
    lookahead_lr: 2.0
