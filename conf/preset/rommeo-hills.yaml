# The actor must learn its answer on each hill before the model settles on one.
algorithms: [rommeo]
games: [max_of_two, max_of_three]
settings:
  model:
    lr: 0.005
    critic_lr: 0.01
    model_lr: 0.0002
    reward_scale: 0.3
    alpha: 0.3
    batch_size: 128
  alpha:
    shape: stepwise
    steps: 200
    end: 0.1
  trainer:
    max_steps: 260
