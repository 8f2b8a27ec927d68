description: Competitive gradient descent, which steps to the equilibrium of the local game
class_path: lightning_marl.algorithms.mavpg.MAVPG
model:
  rule: cgd
