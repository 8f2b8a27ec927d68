description: Any two-player matrix game, named or with your payoffs, one-shot or repeated
class_path: lightning_marl.envs.matrix.MatrixGame
