algorithms: [lio, lio_ac, lio_decentralized, pg, actor_critic, gift_discrete, gift_continuous, inequity_aversion]
games: [ipd_lio, ipd]
settings:
  model:
    gamma: 0.99
    hidden: [16, 8]
    epsilon: 1.0
  epsilon:
    end: 0.01
    steps: 200
  evaluation:
    every: 30
    episodes: 200
