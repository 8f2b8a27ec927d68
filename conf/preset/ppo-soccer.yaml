algorithms: [ippo, mappo]
games: [soccer]
settings:
  model:
    minibatches: 4
