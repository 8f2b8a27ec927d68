description: Independent PPO, in which each critic sees its own agent's observation
class_path: lightning_marl.algorithms.ppo.PPO
