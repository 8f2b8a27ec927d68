description: LIO's learners without gifts, by one-step actor-critic
class_path: lightning_marl.algorithms.incentives.learner.Reinforce
model:
  actor_critic: true
