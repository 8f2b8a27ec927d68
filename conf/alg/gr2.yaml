description: Recursive reasoning k levels deep, or a mixture of depths; continuous actions
class_path: lightning_marl.algorithms.gr2.GR2
noise:
  end: 0.0
trainer:
  max_steps: 600
checkpoint:
  every: 200
