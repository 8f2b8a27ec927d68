description: Escape Room; one of 2 agents must pay to pull a lever so that the other can leave
class_path: lightning_marl.envs.escape_room.EscapeRoom
