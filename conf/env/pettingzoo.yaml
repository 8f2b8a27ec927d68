description: Any PettingZoo environment, parallel or of turns, named by --env.task
class_path: lightning_marl.adapters.pettingzoo.PettingZooGame
model:
  num_envs: 16
evaluation:
  episodes: 32
