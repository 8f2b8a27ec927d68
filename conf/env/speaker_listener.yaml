description: One particle knows the goal and must tell the other
class_path: lightning_marl.envs.particles.speaker_listener.SpeakerListener
