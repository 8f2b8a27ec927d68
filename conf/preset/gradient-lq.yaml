algorithms: [gda, mavpg, cgd, copg, lola, sos, ippo, mappo, lola_dice, advantage_alignment]
games: [lq]
settings:
  model:
    policy: linear
    standardize_advantages: false
    initial_gain: [0.1, -0.1]
    initial_log_std: 0.1
    hidden: [16]
    activation: tanh
    critic_clock: true
    gae_lambda: 1.0
    num_envs: 4000
    lr: 0.01
  trainer:
    max_steps: 600
  evaluation:
    every: 20
