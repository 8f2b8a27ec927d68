format: 1
algorithm: copg
game: lq
seed: 3
seeds: 2
weights: null
model:
  rule: cgd
  lookahead_lr: null
  rms: null
  rms_decay: 0.99
  sos_a: 0.5
  sos_b: 0.1
  solver_rtol: 0.001
  solver_max_iterations: 10
  solver_reuse: false
  lr: 0.01
  critic_lr: 0.01
  gamma: null
  gae_lambda: 1.0
  entropy_coef: 0.0
  objective: zero_sum
  objective_weights: [1.0, 0.0]
  reduction: steps
  state_balance: 0.0
  exact: false
  critic: own
  critic_clock: true
  critic_target: gae
  standardize_advantages: false
  max_step_norm: null
  policy: linear
  hidden: [6]
  activation: tanh
  conv_filters: 8
  table_std: 0.0
  initial_log_std: 0.1
  initial_gain: [0.1, -0.1]
  trace_decay: null
  share_weights: false
  num_envs: 4
  rollout_steps: null
  tabulate: null
env:
  drift: 0.9
  controls: [0.8, -1.5]
  state_weight: 1.0
  action_costs: [1.0, 1.0]
  horizon: 5
  init_std: 0.0
  discount: 1.0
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
  every: 20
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
lookahead_lr:
  end: null
  steps: null
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
sampler: null
