# The settings of Yang et al. (2020): one episode per batch, and no variance reduction.
algorithm: actor_critic
game: cleanup
model:
  num_envs: 1
  standardize_observations: false
  inner_baseline: false
  gamma: 0.99
  policy: conv
  hidden: [64, 64]
  actor_critic: true
  critic_lr: 0.001
  tau: 0.01
  entropy_coef: 0.1
  lr: 0.001
  epsilon: 0.5
epsilon:
  end: 0.05
  steps: 1000
trainer:
  max_steps: 50000
  log_every_n_steps: 100
evaluation:
  every: 500
  episodes: 10
checkpoint:
  every: 1000
