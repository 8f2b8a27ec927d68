# The agents are alike, so one network learns from all of them. Sharing out the landmarks comes late.
algorithms: [ippo, mappo]
games: [spread]
settings:
  model:
    share_weights: true
  trainer:
    max_steps: 800
  evaluation:
    every: 100
