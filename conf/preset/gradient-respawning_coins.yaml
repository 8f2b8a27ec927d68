algorithms: [gda, mavpg, cgd, lola, sos]
games: [coin_lola, coin_two]
settings:
  model:
    num_envs: 256
    entropy_coef: 0.01
