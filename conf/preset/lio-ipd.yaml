algorithms: [lio, lio_ac, lio_decentralized]
games: [ipd_lio, ipd]
settings:
  model:
    gift_hidden: [16, 8]
    max_gift: 3.0
    gift_lr: 0.01
    cost: joint
