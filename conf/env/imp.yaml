description: Iterated matching pennies, cut off after 50 rounds
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  name: matching_pennies
  horizon: 50
  discount: 0.9
