description: One particle keeps another from its goal
class_path: lightning_marl.envs.particles.push.Push
