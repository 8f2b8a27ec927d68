description: Matching pennies, one-shot
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  name: matching_pennies
