algorithms: [mavpg]
games: [imp]
settings:
  model:
    rms: true
    lr: 0.03
