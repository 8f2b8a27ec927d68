description: Stable opponent shaping, which keeps the fixed points of look-ahead
class_path: lightning_marl.algorithms.mavpg.MAVPG
model:
  rule: sos
