algorithms: [lio, gift_discrete, gift_continuous]
games: [cleanup]
settings:
  model:
    actor_critic: true
