algorithms: [gift_continuous]
games: [cleanup]
settings:
  model:
    gift_hidden: [64, 64]
    cost_coef: 0.0001
