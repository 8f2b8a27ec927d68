description: A method of its own for each agent, named by --model.methods or as in lola,ippo
class_path: lightning_marl.algorithms.lineup.Lineup
