# The settings of Yang et al. (2020): one episode per batch, and no variance reduction.
algorithm: lio
game: escape_room
model:
  num_envs: 1
  standardize_observations: false
  inner_baseline: false
  outer_baseline: false
  outer_epsilon: false
  gamma: 0.99
  hidden: [64, 32]
  gift_hidden: [64, 16]
  max_gift: 2.0
  entropy_coef: 0.01
  lr: 0.0001
  gift_lr: 0.001
  cost: separate
  cost_lr: 0.0001
  epsilon: 0.5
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
