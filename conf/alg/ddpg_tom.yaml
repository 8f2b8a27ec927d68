description: DDPG whose actor also sees what that model predicts; continuous actions
class_path: lightning_marl.algorithms.ddpg_om.DDPGOM
model:
  theory_of_mind: true
noise:
  end: 0.0
trainer:
  max_steps: 600
checkpoint:
  every: 200
