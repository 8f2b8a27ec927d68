format: 1
algorithm: agpf
game: spread
seed: 3
seeds: 1
weights: null
model:
  wiring: agpf
  rounds: 1
  noise_dim: 1
  particles: 4
  update_ratio: 0.5
  value_particles: 2
  particle_stride: 4
  svgd_space: pre_tanh
  lr: 0.003
  critic_lr: 0.003
  alpha: 0.05
  gamma: null
  tau: 0.01
  hidden: [6]
  activation: relu
  dropout: 0.0
  input_norm: none
  grad_clip: 0.5
  num_envs: 4
  rollout_steps: 3
  updates_per_step: 2
  batch_size: 8
  buffer_size: 24
  warmup_frames: 0
  warmup_policy: random
  reward_mode: dense
  sparse_every: 25
  standardize_rewards: false
  reward_scale: 1.0
  curiosity: none
  joint_curiosity: false
  curiosity_coef: 5.0
  curiosity_lr: 5.0e-06
  curiosity_hidden: 64
  curiosity_features: 64
  count_bits: 32
  count_decay: 1.0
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
  every: 200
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
alpha:
  end: null
  steps: null
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
curiosity_coef:
  end: null
  steps: null
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
sampler: null
