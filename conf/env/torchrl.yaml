description: Any multi-agent TorchRL EnvBase, named by --env.task
class_path: lightning_marl.adapters.torchrl.TorchRLGame
model:
  num_envs: 16
evaluation:
  episodes: 32
