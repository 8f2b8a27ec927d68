# Shaping pays only if the other agent is expected to learn fast.
algorithms: [lola_dice]
games: [matrix, stag_hunt, ipd, ipd_lio]
unless:
  env.horizon: [null, 1]
  model.policy: [mlp, lstm]
settings:
  model:
    lookahead_lr: 2.0
