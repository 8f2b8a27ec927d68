# The settings of Yang et al. (2020): one episode per batch, and no variance reduction.
algorithm: pg
game: escape_room
model:
  num_envs: 1
  standardize_observations: false
  inner_baseline: false
  gamma: 0.99
  hidden: [64, 32]
  entropy_coef: 0.01
  lr: 0.001
  epsilon: 1.0
epsilon:
  end: 0.1
  steps: 1000
trainer:
  max_steps: 50000
  log_every_n_steps: 100
evaluation:
  every: 100
  episodes: 10
checkpoint:
  every: 1000
