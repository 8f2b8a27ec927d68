algorithms: [gda, mavpg, cgd, lola, sos, copg, lola_dice, advantage_alignment, ippo, mappo]
games: [coin]
settings:
  model:
    num_envs: 1024
    entropy_coef: 0.01
  trainer:
    max_steps: 150
    log_every_n_steps: 5
  evaluation:
    every: 15
