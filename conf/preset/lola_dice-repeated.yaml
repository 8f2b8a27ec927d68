# Shaping pays only if the other agent is expected to learn fast.
algorithms: [lola_dice]
games: [matrix, stag_hunt, ipd, ipd_lio]
unless:
  env.horizon: [null, 1]
  model.policy: [mlp, lstm]
settings:
  model:
    num_envs: 256
    gae_lambda: 0.95
    lookahead_lr: 2.0
