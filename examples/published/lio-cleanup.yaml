# The settings of Yang et al. (2020): one episode per batch, and no variance reduction.
algorithm: lio
game: cleanup
model:
  num_envs: 1
  standardize_observations: false
  inner_baseline: false
  outer_baseline: false
  outer_epsilon: false
  gamma: 0.99
  policy: conv
  hidden: [64, 64]
  actor_critic: true
  critic_lr: 0.001
  tau: 0.01
  entropy_coef: 0.1
  gift_hidden: [64, 64]
  max_gift: 2.0
  lr: 0.0001
  gift_lr: 0.001
  cost: joint
  cost_coef: 0.0001
  epsilon: 0.5
epsilon:
  end: 0.05
  steps: 100  # 1000 on the 10x10 map
trainer:
  max_steps: 25000
  log_every_n_steps: 100
evaluation:
  every: 500
  episodes: 10
checkpoint:
  every: 1000
  keep_above: 40
