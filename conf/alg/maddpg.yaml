description: Deterministic actors with critics that see every agent
class_path: lightning_marl.algorithms.maddpg.MADDPG
noise:
  end: 0.0
trainer:
  max_steps: 600
checkpoint:
  every: 200
