description: Independent Q-learning; discrete actions
class_path: lightning_marl.algorithms.iql.IQL
model:
  epsilon: 1.0
epsilon:
  end: 0.01
  shape: exponential
trainer:
  max_steps: 600
checkpoint:
  every: 200
