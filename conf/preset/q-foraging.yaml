# At the game's discount of 0.99, waiting looks almost as good as eating, and greedy agents stand still.
algorithms: [iql, seql]
games: [foraging]
settings:
  model:
    gamma: 0.9
    batch_size: 128
    updates_per_step: 40
  trainer:
    max_steps: 500
