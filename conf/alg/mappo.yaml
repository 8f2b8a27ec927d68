description: PPO with critics that see every agent's observation
class_path: lightning_marl.algorithms.ppo.PPO
model:
  critic: all
