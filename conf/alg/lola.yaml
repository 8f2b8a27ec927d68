description: Learning with opponent-learning awareness, which shapes the others' next step
class_path: lightning_marl.algorithms.mavpg.MAVPG
model:
  rule: lola
