description: Prisoner's dilemma of the LIO paper; 5 rounds and a shared view
class_path: lightning_marl.envs.matrix.MatrixGame
env:
  name: prisoners_dilemma
  horizon: 5
  terminal_horizon: true
  view: shared
  discount: 0.99
