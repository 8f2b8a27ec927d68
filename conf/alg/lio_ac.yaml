description: LIO with actor-critic learners
class_path: lightning_marl.algorithms.incentives.lio.LIO
model:
  actor_critic: true
