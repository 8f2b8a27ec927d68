description: Soft Q-learning in which each agent samples a joint action; continuous actions
class_path: lightning_marl.algorithms.masql.MASQL
trainer:
  max_steps: 600
checkpoint:
  every: 200
