algorithms: [gda, mavpg, cgd, lola, sos, copg, lola_dice, advantage_alignment, ippo, mappo]
games: [coin_lola, coin_two]
settings:
  model:
    num_envs: 256
    entropy_coef: 0.01
