# Without an entropy bonus self-play stays easy to exploit, but a bonus also costs NashConv. So it fades.
algorithms: [gda, mavpg, cgd, copg, lola, sos, ippo, mappo, advantage_alignment]
games: [soccer]
settings:
  model:
    objective: zero_sum
    hidden: [64, 64]
    activation: tanh
    num_envs: 2048
    rollout_steps: 8
    state_balance: 0.8
    standardize_advantages: false
    gae_lambda: 0.5
    lr: 0.005
    critic_lr: 0.005
    entropy_coef: 0.04
  entropy_coef:
    end: 0.006
    shape: exponential
  lr:
    end: 0.0001
    shape: linear
  critic_lr:
    end: 0.0005
  trainer:
    max_steps: 2000
    log_every_n_steps: 20
  evaluation:
    every: 400
    episodes: 128
  checkpoint:
    every: 500
