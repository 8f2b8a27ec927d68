# Looking further ahead damps the cycle sooner.
algorithms: [mavpg, cgd, lola, sos, copg]
games: [pennies, rps]
when:
  env.horizon: [null, 1]
unless:
  model.rule: [null, rcgd]
  model.rms: [true]
  model.policy: [mlp, lstm]
settings:
  model:
    lookahead_lr: 2.0
