# A puller's return does not depend on the others, so only the cost removes its gifts.
algorithms: [lio, lio_ac, lio_decentralized]
games: [escape_room]
unless:
  env.num_agents: [null, 2]
settings:
  model:
    cost_lr: 0.0003
