algorithms: [lio, lio_ac, lio_decentralized]
games: [cleanup]
settings:
  model:
    gift_hidden: [64, 64]
