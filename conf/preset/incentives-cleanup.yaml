algorithms: [lio, lio_ac, lio_decentralized, pg, actor_critic, gift_discrete, gift_continuous, inequity_aversion]
games: [cleanup]
settings:
  model:
    policy: conv
    hidden: [64, 64]
    critic_lr: 0.001
    num_envs: 8
    epsilon: 0.5
  epsilon:
    end: 0.05
    steps: 100
  trainer:
    max_steps: 600
  evaluation:
    episodes: 32
