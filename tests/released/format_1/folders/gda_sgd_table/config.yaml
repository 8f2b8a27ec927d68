format: 1
algorithm: gda
game: ipd
seed: 3
seeds: 2
weights: null
model:
  optimizer: sgd
  rms_decay: 0.99
  lr: 0.3
  critic_lr: 0.01
  gamma: null
  gae_lambda: 0.95
  entropy_coef: 0.0
  objective: general
  objective_weights: null
  reduction: episodes
  state_balance: 0.0
  exact: false
  critic: own
  critic_clock: false
  critic_target: gae
  standardize_advantages: false
  max_step_norm: null
  policy: table
  hidden: [64, 32]
  activation: relu
  conv_filters: 8
  table_std: 0.0
  initial_log_std: -0.5
  initial_gain: null
  trace_decay: null
  share_weights: false
  num_envs: 4
  rollout_steps: null
  tabulate: null
env:
  name: prisoners_dilemma
  payoffs: null
  horizon: 4
  terminal_horizon: false
  view: own
  discount: 0.96
  actions: discrete
  memory: 1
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
  every: 10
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
