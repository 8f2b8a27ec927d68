description: MADDPG with twin critics, smoothed targets and delayed actors; continuous actions
class_path: lightning_marl.algorithms.maddpg.MADDPG
model:
  twin_critics: true
  policy_delay: 2
  target_noise: 0.2
noise:
  end: 0.0
trainer:
  max_steps: 600
checkpoint:
  every: 200
