name: ippo-connect_four
algorithms: [ippo]
games: [pettingzoo]
when:
  env.task: [classic/connect_four-v3, classic/connect_four_v3, pettingzoo.classic.connect_four_v3]
settings:
  model:
    num_envs: 64
    hidden: [256, 128]
    share_weights: true
    lr: 0.001
    critic_lr: 0.001
    gamma: 0.95
    gae_lambda: 0.8
    entropy_coef: 0.05
  trainer:
    max_steps: 250
---
# Self-play circles around a mixed equilibrium. The entropy bonus damps that, and Adam's momentum would feed it.
name: ippo-kuhn_poker
algorithms: [ippo]
games: [openspiel]
when:
  env.task: [kuhn_poker]
settings:
  model:
    num_envs: 256
    hidden: [128]
    optimizer: rmsprop
    updates_per_step: 1
    lr: 0.002
    entropy_coef: 0.25
  entropy_coef:
    end: 0.09
    shape: linear
  lr:
    end: 0.00002
    shape: linear
  trainer:
    max_steps: 700
