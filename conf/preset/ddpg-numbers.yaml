# Noise that is cleared after every one-step episode would never build up.
algorithms: [ddpg, maddpg, madpg, matd3, ddpg_om, ddpg_tom]
games: [beauty, differential, max_of_two, max_of_three]
settings:
  model:
    lr: 0.001
    critic_lr: 0.001
    ou_sigma: 0.3
    ou_reset: false
