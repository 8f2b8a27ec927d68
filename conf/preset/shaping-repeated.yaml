# Shaping pays only if the other agent is expected to learn fast.
algorithms: [mavpg, cgd, lola, sos]
games: [matrix, stag_hunt, ipd, ipd_lio]
when:
  model.rule: [lola, lola_full, sos]
  model.rms: [null, false]
unless:
  env.horizon: [null, 1]
  model.policy: [mlp, lstm]
settings:
  model:
    lookahead_lr: 2.0
