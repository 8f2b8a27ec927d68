description: A Stein team whose agents see their predecessors' noise; continuous actions
class_path: lightning_marl.algorithms.stein_team.SteinTeam
model:
  wiring: agpf
trainer:
  max_steps: 600
checkpoint:
  every: 200
