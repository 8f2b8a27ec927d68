description: Particles each head for a landmark of their own
class_path: lightning_marl.envs.particles.spread_assigned.SpreadAssigned
