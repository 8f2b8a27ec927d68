description: Three agents must leave a wide low hill for a narrow high one
class_path: lightning_marl.envs.differential.DifferentialGame
env:
  num_agents: 3
  s2: 3.0
  low_centre: [-5.0, -5.0, 3.0]
  high_centre: [7.0, 7.0, -3.0]
