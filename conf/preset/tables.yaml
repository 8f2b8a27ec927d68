# On any game. A step moves each logit by about lr, where a network's many weights add up to far more.
algorithms: [gda, mavpg, cgd, lola, sos, copg, lola_dice, advantage_alignment, ippo, mappo]
when:
  model.policy: [table]
unless:
  model.standardize_advantages: [false]
settings:
  model:
    lr: 0.05
