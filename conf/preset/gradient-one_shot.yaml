algorithms: [gda, mavpg, cgd, lola, sos, copg, lola_dice, advantage_alignment]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
when:
  env.horizon: [null, 1]
settings:
  model:
    policy: table
    standardize_advantages: false
    table_std: 1.0
    num_envs: 1000
    lr: 0.5
  trainer:
    max_steps: 500
    log_every_n_steps: 2
  evaluation:
    every: 20
