description: DDPG whose bootstrap uses a learned model of the others; continuous actions
class_path: lightning_marl.algorithms.ddpg_om.DDPGOM
noise:
  end: 0.0
trainer:
  max_steps: 600
checkpoint:
  every: 200
