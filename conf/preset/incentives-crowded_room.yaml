# More exploration, so that an agent still tries to leave when the others pay it to stay.
algorithms: [lio, lio_ac, lio_decentralized, pg, actor_critic, gift_discrete, gift_continuous, inequity_aversion]
games: [escape_room]
unless:
  env.num_agents: [null, 2]
settings:
  model:
    num_envs: 32
  epsilon:
    end: 0.3
