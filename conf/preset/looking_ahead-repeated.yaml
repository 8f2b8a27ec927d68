# These rules multiply more estimates from one batch, and on a small one some seeds end up exploited.
algorithms: [mavpg, cgd, lola, sos]
games: [matrix, stag_hunt, ipd, ipd_lio]
when:
  model.rule: [lola_full, sos]
  model.policy: [table]
unless:
  env.horizon: [null, 1]
settings:
  model:
    num_envs: 256
    gae_lambda: 0.95
