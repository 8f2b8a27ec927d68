algorithms: [maddpg, ddpg, madpg, matd3]
games: [spread, speaker_listener, adversary, tag, push, spread_assigned]
settings:
  model:
    gamma: 0.9
    standardize_rewards: true
    lr: 0.01
    critic_lr: 0.01
  lr:
    end: 0.001
  critic_lr:
    end: 0.001
  trainer:
    max_steps: 400
