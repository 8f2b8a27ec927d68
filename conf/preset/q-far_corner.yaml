algorithms: [iql, seql]
games: [far_corner]
settings:
  model:
    curiosity_lr: 0.001
    tau: 0.05
  trainer:
    max_steps: 100
  evaluation:
    episodes: 32
    exact: false
