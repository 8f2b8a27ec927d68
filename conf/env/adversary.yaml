description: Particles reach a goal without giving it away
class_path: lightning_marl.envs.particles.adversary.Adversary
