description: Particles cover landmarks and avoid each other
class_path: lightning_marl.envs.particles.spread.Spread
