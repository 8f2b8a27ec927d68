description: Soft Q-learning of a team with one central sampler; continuous actions
class_path: lightning_marl.algorithms.stein_team.SteinTeam
trainer:
  max_steps: 600
checkpoint:
  every: 200
