description: Zero-sum linear-quadratic game with known Nash gains
class_path: lightning_marl.envs.linear_quadratic.LinearQuadratic
