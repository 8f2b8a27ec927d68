description: An actor that answers how the others would answer it; continuous actions
class_path: lightning_marl.algorithms.gr2.GR2
model:
  k: 0
noise:
  end: 0.0
trainer:
  max_steps: 600
checkpoint:
  every: 200
