description: Soft actor-critic with critics that see every agent; continuous actions
class_path: lightning_marl.algorithms.masac.MASAC
trainer:
  max_steps: 600
checkpoint:
  every: 200
