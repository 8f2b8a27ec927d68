algorithms: [gda, mavpg, cgd, lola, sos]
games: [ipd, ipd_lio, imp]
settings:
  model:
    policy: table
    reduction: episodes
    num_envs: 256
    lr: 0.3
  trainer:
    max_steps: 200
    log_every_n_steps: 2
  evaluation:
    every: 10
