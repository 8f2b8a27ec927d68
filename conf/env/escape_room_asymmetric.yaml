description: Escape Room with fixed roles; agent 0 can leave, and only agent 1 can pull the lever
class_path: lightning_marl.envs.escape_room.AsymmetricEscapeRoom
