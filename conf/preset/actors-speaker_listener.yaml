# A shared language takes many small updates.
algorithms: [maddpg, ddpg, madpg, matd3]
games: [speaker_listener]
settings:
  model:
    lr: 0.003
    critic_lr: 0.003
    batch_size: 128
    updates_per_step: 40
  lr:
    end: 0.0003
  critic_lr:
    end: 0.0003
  trainer:
    max_steps: 300
