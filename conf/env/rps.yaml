description: Rock-paper-scissors, one-shot
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  name: rock_paper_scissors
