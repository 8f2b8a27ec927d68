description: LIO's learners without gifts, by one-step actor-critic
class_path: lightning_marl.algorithms.reinforce.Reinforce
model:
  actor_critic: true
