# The settings of Yang et al. (2020): one episode per batch, and no variance reduction.
algorithm: lio
game: ipd_lio
model:
  num_envs: 1
  standardize_observations: false
  inner_baseline: false
  outer_baseline: false
  outer_epsilon: false
  gamma: 0.99
  hidden: [16, 8]
  gift_hidden: [16, 8]
  max_gift: 3.0
  entropy_coef: 0.1
  lr: 0.001
  gift_lr: 0.001
  cost: joint
  cost_coef: 0.0
  epsilon: 1.0
epsilon:
  end: 0.01
  steps: 5000
trainer:
  max_steps: 60000
  log_every_n_steps: 100
evaluation:
  every: 1000
  episodes: 10
checkpoint:
  every: 1000
