algorithms: [mavpg]
games: [matrix, pennies, rps, stag_hunt, chicken]
settings:
  model:
    rms: true
    lr: 0.02
    lookahead_lr: 0.1
