description: A Stein team that negotiates in rounds; continuous actions
class_path: lightning_marl.algorithms.stein_team.SteinTeam
model:
  wiring: ccf
trainer:
  max_steps: 600
checkpoint:
  every: 200
