description: MADDPG without target networks; continuous actions
class_path: lightning_marl.algorithms.maddpg.MADDPG
model:
  target_networks: false
noise:
  end: 0.0
trainer:
  max_steps: 600
checkpoint:
  every: 200
