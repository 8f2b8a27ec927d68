description: Cleanup; apples grow only while someone cleans the river; 2 agents, 7x7 map, pixels
class_path: lightning_marl.envs.cleanup.game.Cleanup
