# With less entropy, everyone settles at the closed door before enough agents are paid to pull.
algorithms: [lio, lio_ac, lio_decentralized, pg, actor_critic, gift_discrete, gift_continuous, inequity_aversion]
games: [escape_room]
unless:
  env.num_agents: [null, 2, 3]
settings:
  model:
    entropy_coef: 1.2
  entropy_coef:
    end: 0.4
  trainer:
    max_steps: 700
