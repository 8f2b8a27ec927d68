description: Actor-critic learners that dislike being ahead of, or behind, the others
class_path: lightning_marl.algorithms.inequity_aversion.InequityAversion
model:
  actor_critic: true
