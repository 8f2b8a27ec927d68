# Agents draw independently, so each sampler needs longer to give up the low hill.
algorithms: [masql]
games: [max_of_two, max_of_three]
settings:
  model:
    critic_lr: 0.01
    alpha: 5.0
  trainer:
    max_steps: 300
