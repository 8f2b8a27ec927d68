# The agents are alike, so one network learns from all of them.
algorithms: [ippo, mappo]
games: [spread]
settings:
  model:
    share_weights: true
