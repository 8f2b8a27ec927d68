description: Slow particles chase a fast one around obstacles
class_path: lightning_marl.envs.particles.tag.Tag
