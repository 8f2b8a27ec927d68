description: An OpenSpiel game, named by --env.task
class_path: lightning_marl.adapters.openspiel.OpenSpielGame
model:
  num_envs: 32
evaluation:
  episodes: 128
