description: Chicken, one-shot
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  name: chicken
