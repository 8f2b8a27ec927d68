description: Level-Based Foraging; 2 players and 1 food on a 5x5 grid
class_path: lightning_marl.envs.foraging.Foraging
