algorithms: [gift_discrete]
games: [escape_room_asymmetric]
settings:
  model:
    cost_coef: 1.0
