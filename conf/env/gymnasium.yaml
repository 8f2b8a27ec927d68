description: A Gymnasium environment of tuples, such as RWARE or LBF, named by --env.task
class_path: lightning_marl.adapters.gymnasium.GymnasiumGame
model:
  num_envs: 16
evaluation:
  episodes: 32
