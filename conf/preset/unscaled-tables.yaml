# On any game. A plain step is lr times a gradient that is far below 1.
algorithms: [mavpg, cgd, lola, sos, copg]
when:
  model.policy: [table]
unless:
  model.standardize_advantages: [false]
  model.rule: [rcgd]
  model.rms: [true]
settings:
  model:
    lr: 1.0
