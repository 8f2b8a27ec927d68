format: 1
algorithm: own_code.my_algorithm:Prosocial
game: own_code.my_game:PublicGoods
seed: 3
seeds: 2
weights: null
model:
  care: 0.7
  lr: 0.03
  num_envs: 4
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
WorstSeed:
  metric: eval/team_return
  file: worst_seed.csv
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
care:
  end: null
  steps: null
  shape: linear
  decay: 10.0
  stairs: null
  burst: 0.0
sampler: null
callbacks: ['own_code.my_callback:WorstSeed']
