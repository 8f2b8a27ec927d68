algorithms: [iql, seql]
games: [far_corner]
settings:
  model:
    curiosity_lr: 0.0001
    tau: 0.05
  trainer:
    max_steps: 150
  evaluation:
    episodes: 32
    exact: false
