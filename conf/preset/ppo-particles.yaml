algorithms: [ippo, mappo]
games: [spread, speaker_listener, adversary, tag, push, spread_assigned]
settings:
  model:
    gamma: 0.9
    gae_lambda: 0.8
    hidden: [64, 64]
    num_envs: 256
    updates_per_step: 8
    minibatches: 4
    lr: 0.005
    critic_lr: 0.005
    entropy_coef: 0.01
  lr:
    end: 0.0002
  trainer:
    max_steps: 300
