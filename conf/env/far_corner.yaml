description: Two agents must both cross an 11x11 grid for a single reward; tests exploration
class_path: lightning_marl.envs.far_corner.FarCorner
