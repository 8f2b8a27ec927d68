description: Iterated prisoner's dilemma, cut off after 50 rounds
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  name: prisoners_dilemma
  horizon: 50
