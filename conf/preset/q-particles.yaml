algorithms: [iql, seql]
games: [spread, speaker_listener, adversary, tag, push, spread_assigned]
settings:
  model:
    gamma: 0.9
    standardize_rewards: true
    lr: 0.003
  lr:
    end: 0.0003
  trainer:
    max_steps: 500
