# Plain steps, so that a rate means here what it does under CGD.
algorithms: [gda]
games: [lq]
when:
  model.policy: [null, linear]
settings:
  model:
    optimizer: sgd
