description: Tabular Q-learning with an update after every step; finite games
class_path: lightning_marl.algorithms.q_learning.QLearning
trainer:
  max_steps: 50
  log_every_n_steps: 1
evaluation:
  every: 10
