format: 1
algorithm: inequity_aversion
game: escape_room
seed: 3
seeds: 2
weights: null
model:
  envy_coef: 0.0
  guilt_coef: 0.05
  trace_lambda: 0.95
  lr: 0.01
  gamma: null
  entropy_coef: 0.5
  epsilon: 0.5
  inner_baseline: true
  actor_critic: true
  critic_lr: 0.01
  tau: 0.01
  policy: mlp
  hidden: [6]
  activation: relu
  conv_filters: 6
  num_envs: 4
  tabulate: null
env:
  num_agents: 2
  min_at_lever: 1
  horizon: 5
  randomize: false
  discount: 0.99
  global_reward: false
trainer:
  max_steps: 3
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32
  log_every_n_steps: 3
  deterministic: false
  enable_progress_bar: false
  logger: null
evaluation:
  every: 100
  episodes: 4
  greedy: null
  exact: null
frames:
  save: false
  threshold: null
  quantile: null
  max_gifs: 20
recording:
  plots: false
wandb:
  mode: null
  project: null
  entity: null
  name: null
  group: null
  tags: null
checkpoint:
  every: 100
  keep_every: 0
  keep_above: null
lr:
  end: null
  steps: null
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
critic_lr:
  end: null
  steps: null
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
entropy_coef:
  end: null
  steps: null
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
epsilon:
  end: 0.1
  steps: 300
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
sampler: null
