# Good play ends an episode in a few steps, so whole episodes would be mostly padding. Shaping rules keep them, as
# short segments drop the second-order terms that link distant steps.
algorithms: [gda, mavpg, cgd, lola, sos]
games: [coin]
unless:
  model.rule: [lola, lola_full, sos]
  model.reduction: [episodes]
settings:
  model:
    rollout_steps: 2
    lr: 0.01
    entropy_coef: 0.03
  lr:
    end: 0.001
  entropy_coef:
    end: 0.0
  trainer:
    max_steps: 200
  evaluation:
    every: 20
