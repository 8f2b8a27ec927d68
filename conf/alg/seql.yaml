description: IQL in which agents also learn from each other's experience
class_path: lightning_marl.algorithms.iql.IQL
model:
  shared_experience: true
  targets: double
  tau: 0.05
  warmup_frames: 5000
  epsilon: 1.0
epsilon:
  end: 0.01
  shape: exponential
trainer:
  max_steps: 600
checkpoint:
  every: 200
