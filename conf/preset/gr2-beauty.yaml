# The slow critic matters: an accurate one lets the model imagine opponents who make any guess perfect.
algorithms: [pr2, gr2]
games: [beauty]
settings:
  model:
    lr: 0.001
    critic_lr: 0.0003
    alpha: 0.5
    grad_clip: null
    particle_stride: 32
    warmup_policy: policy
    noise: 1.0
  noise:
    shape: stepwise
    stairs: [[40, 0.1], [66, 0.05]]
    steps: 80
    end: 0.01
  trainer:
    max_steps: 250
