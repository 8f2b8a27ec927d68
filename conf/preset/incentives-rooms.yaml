# Much entropy keeps the policies soft until the gifts have formed.
algorithms: [lio, lio_ac, lio_decentralized, pg, actor_critic, gift_discrete, gift_continuous, inequity_aversion]
games: [escape_room, escape_room_asymmetric]
settings:
  model:
    entropy_coef: 0.5
    epsilon: 0.5
  epsilon:
    end: 0.1
    steps: 300
  trainer:
    max_steps: 1000
  evaluation:
    every: 100
    episodes: 200
