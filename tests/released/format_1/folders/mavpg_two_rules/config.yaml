format: 1
algorithm: mavpg
game: own_code.my_game:PublicGoods
seed: 3
seeds: 2
weights: null
model:
  rule: [rcgd, gda]
  lookahead_lr: null
  rms: null
  rms_decay: 0.99
  sos_a: 0.5
  sos_b: 0.1
  solver_rtol: 1.0e-05
  solver_max_iterations: 50
  solver_reuse: true
  lr: [0.01, 0.3]
  critic_lr: 0.01
  gamma: null
  gae_lambda: 0.95
  entropy_coef: 0.0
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
  policy: mlp
  hidden: [6]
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
  num_agents: 2
  growth: 2.0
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
  every: 50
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
