algorithms: [ippo, mappo]
games: [spread, speaker_listener, adversary, tag, push, spread_assigned]
settings:
  model:
    gamma: 0.9
    gae_lambda: 0.5
    hidden: [64, 64]
    num_envs: 256
    updates_per_step: 8
    minibatches: 4
    lr: 0.01
    critic_lr: 0.01
    entropy_coef: 0.03
  entropy_coef:
    end: 0.0
  lr:
    end: 0.0002
  trainer:
    max_steps: 400
