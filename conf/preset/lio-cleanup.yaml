algorithms: [lio, lio_ac, lio_decentralized]
games: [cleanup]
settings:
  model:
    gift_hidden: [64, 64]
    entropy_coef: 0.2
    cost: joint
    cost_coef: 0.0001
  trainer:
    max_steps: 300  # of two batches each
