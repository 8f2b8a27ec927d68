description: Rock-paper-scissors, one-shot
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  game: rock_paper_scissors
