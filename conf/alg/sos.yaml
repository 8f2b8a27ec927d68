description: Stable opponent shaping, which keeps the fixed points of look-ahead
class_path: lightning_marl.algorithms.gradient.mavpg.MAVPG
model:
  rule: sos
