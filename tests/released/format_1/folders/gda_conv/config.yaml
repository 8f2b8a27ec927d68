format: 1
algorithm: gda
game: coin
seed: 3
seeds: 2
weights: null
model:
  optimizer: adam
  rms_decay: 0.99
  lr: 0.003
  critic_lr: 0.01
  gamma: null
  gae_lambda: 0.95
  entropy_coef: 0.01
  objective: general
  objective_weights: null
  reduction: steps
  state_balance: 0.0
  exact: false
  critic: own
  critic_clock: false
  critic_target: gae
  standardize_advantages: false
  max_step_norm: null
  policy: conv
  hidden: [6]
  activation: relu
  conv_filters: 2
  table_std: 0.0
  initial_log_std: -0.5
  initial_gain: null
  trace_decay: null
  share_weights: false
  num_envs: 4
  rollout_steps: null
  tabulate: null
env:
  num_agents: 2
  num_coins: null
  grid_size: 3
  horizon: 4
  wrap: false
  allow_stay: true
  block_collisions: true
  respawn: none
  view: shared
  own_reward: 1.0
  other_reward: 1.0
  penalty: -2.0
  discount: 0.99
  last_actions: false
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
  every: 15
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
sampler: null
