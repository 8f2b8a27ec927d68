description: Second-order policy gradients with a rule per agent; RMS-scaled CGD by default
class_path: lightning_marl.algorithms.mavpg.MAVPG
