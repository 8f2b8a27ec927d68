format: 1
algorithm: ippo
game: spread
seed: 3
seeds: 2
weights: null
model:
  updates_per_step: 8
  minibatches: 4
  clip_range: 0.2
  optimizer: adam
  rms_decay: 0.99
  lr: 0.01
  critic_lr: 0.01
  gamma: 0.9
  gae_lambda: 0.5
  entropy_coef: 0.03
  objective: general
  objective_weights: null
  reduction: steps
  state_balance: 0.0
  critic: own
  critic_clock: false
  critic_target: gae
  standardize_advantages: true
  max_step_norm: null
  policy: mlp
  hidden: [6]
  activation: relu
  conv_filters: 8
  table_std: 0.0
  initial_log_std: -0.5
  initial_gain: null
  trace_decay: null
  share_weights: true
  num_envs: 4
  rollout_steps: null
  tabulate: null
env:
  num_agents: 2
  local_ratio: 0.5
  actions: force
  horizon: 4
  damping: 0.25
  force_scale: 1.0
  discount: 0.95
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
  end: 0.0002
  steps: 3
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
  end: 0.0
  steps: 3
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
sampler: null
