# Plain gradients diverge at this rate.
algorithms: [copg]
games: [lq]
when:
  model.rule: [cgd]
  model.policy: [null, linear]
settings:
  model:
    lr: 0.1
  trainer:
    max_steps: 300
