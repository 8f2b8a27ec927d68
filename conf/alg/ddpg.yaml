description: MADDPG with critics that see only their own agent
class_path: lightning_marl.algorithms.maddpg.MADDPG
model:
  critic: own
noise:
  end: 0.0
trainer:
  max_steps: 600
checkpoint:
  every: 200
