algorithms: [gda, mavpg, cgd, lola, sos]
games: [matrix, pennies, rps, stag_hunt, chicken]
settings:
  model:
    policy: table
    num_envs: 1000
    lr: 0.5
  trainer:
    max_steps: 500
    log_every_n_steps: 2
  evaluation:
    every: 20
