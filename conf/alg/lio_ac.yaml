description: LIO with actor-critic learners
class_path: lightning_marl.algorithms.lio.LIO
model:
  actor_critic: true
