description: A VMAS scenario, named by --env.task
class_path: lightning_marl.adapters.vmas.VMASGame
model:
  num_envs: 128
evaluation:
  episodes: 256
