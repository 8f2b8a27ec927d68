description: A Stein team that negotiates from common noise; continuous actions
class_path: lightning_marl.algorithms.stein_team.SteinTeam
model:
  wiring: accf
trainer:
  max_steps: 600
checkpoint:
  every: 200
