description: A replay method of its own for each agent, named by --model.methods
class_path: lightning_marl.algorithms.lineup.Lineup
trainer:
  max_steps: 600
checkpoint:
  every: 200
