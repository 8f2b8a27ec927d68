description: PPO with critics that see every agent's observation
class_path: lightning_marl.algorithms.gradient.ppo.PPO
model:
  critic: all
