# Agents draw independently, so each sampler needs a long cold phase to give up the low hill altogether.
algorithms: [masql]
games: [max_of_two, max_of_three]
settings:
  model:
    lr: 0.002
    critic_lr: 0.01
    alpha: 8.0
    grad_clip: null
    batch_size: 128
    particles: 16
    particle_stride: 32
  alpha:
    shape: stepwise
    stairs: [[200, 4.0]]
    steps: 240
    end: 0.1
  trainer:
    max_steps: 500
