description: Stag hunt, one-shot
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  game: stag_hunt
