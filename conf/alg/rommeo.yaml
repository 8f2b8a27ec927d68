description: A soft actor that answers an optimistic, regularised opponent model; continuous actions
class_path: lightning_marl.algorithms.rommeo.ROMMEO
trainer:
  max_steps: 600
checkpoint:
  every: 200
