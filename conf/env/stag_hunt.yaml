description: Stag hunt, one-shot
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  name: stag_hunt
