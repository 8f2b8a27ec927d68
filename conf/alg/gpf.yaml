description: A Stein team whose agents propose in turn; continuous actions
class_path: lightning_marl.algorithms.stein_team.SteinTeam
model:
  wiring: gpf
trainer:
  max_steps: 600
checkpoint:
  every: 200
