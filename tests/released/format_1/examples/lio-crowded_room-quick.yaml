# A short run for rooms of three or more agents. A room of two needs the usual, slower settings.
algorithm: lio
game: escape_room
env:
  num_agents: 3
  min_at_lever: 2
model:
  num_envs: 16
  lr: 0.03
  gift_lr: 0.01
  cost_lr: 0.001
  entropy_coef: 0.1
  epsilon: 0.5
epsilon:
  end: 0.3
  steps: 100
trainer:
  max_steps: 300
