description: Any matrix game, named or with your payoffs for N players, one-shot or repeated
class_path: lightning_marl.envs.matrix.MatrixGame
