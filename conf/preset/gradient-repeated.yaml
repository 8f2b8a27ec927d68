# A table's values are nearly exact, so one-step advantages cut the noise and let the batch be small.
algorithms: [gda, mavpg, cgd, lola, sos, copg, lola_dice, advantage_alignment]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
unless:
  env.horizon: [null, 1]
settings:
  model:
    policy: table
    standardize_advantages: false
    reduction: episodes
    num_envs: 80
    gae_lambda: 0.0
    lr: 0.3
  trainer:
    max_steps: 200
    log_every_n_steps: 2
  evaluation:
    every: 10
