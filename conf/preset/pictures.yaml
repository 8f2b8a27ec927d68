# A step shows 3 MB of pictures, so batches are short. The pistons are alike, and the ball answers a move at once.
name: pistonball
algorithms: [ippo]
games: [pettingzoo]
when:
  env.task: [butterfly/pistonball-v6, butterfly/pistonball_v6, pettingzoo.butterfly.pistonball_v6]
settings:
  env:
    picture_size: 64
  model:
    share_weights: true
    num_envs: 4
    rollout_steps: 16
    minibatches: 2
    gamma: 0.9
    gae_lambda: 0.8
    lr: 0.001
    critic_lr: 0.003
    initial_log_std: 0.0
  trainer:
    max_steps: 64
  evaluation:
    every: 0
    episodes: 8
