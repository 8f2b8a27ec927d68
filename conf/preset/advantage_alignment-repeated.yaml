# At a higher rate, cooperation comes and goes.
algorithms: [advantage_alignment]
games: [matrix, stag_hunt, ipd, ipd_lio]
unless:
  env.horizon: [null, 1]
  model.policy: [mlp, lstm]
settings:
  model:
    num_envs: 256
    gae_lambda: 1.0
    lr: 0.1
