# Shaping pays only if its term outweighs the gradient at first. Later that term is mostly noise, so it fades.
algorithms: [mavpg, cgd, lola, sos]
games: [matrix, stag_hunt, ipd, ipd_lio]
when:
  model.rule: [lola, lola_full, sos]
  model.policy: [mlp, lstm]
unless:
  env.horizon: [null, 1]
  model.rms: [false]
settings:
  model:
    max_correction: null
    standardize_advantages: false
    max_step_norm: 0.1
    num_envs: 128
    lookahead_lr: 0.1
  lookahead_lr:
    end: 0.003
    shape: exponential
