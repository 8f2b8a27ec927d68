description: Zero-sum grid soccer, as OpenSpiel's markov_soccer
class_path: lightning_marl.envs.soccer.Soccer
