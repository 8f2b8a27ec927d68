description: Two agents must leave a wide low hill for a narrow high one
class_path: lightning_marl.envs.differential.DifferentialGame
