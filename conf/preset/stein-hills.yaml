# The hot first phase finds the narrow hill.
algorithms: [jsql, gpf, agpf, ccf, accf]
games: [max_of_two, max_of_three]
settings:
  model:
    lr: 0.005
    critic_lr: 0.005
    alpha: 10.0
    batch_size: 128
    particle_stride: 32
  alpha:
    shape: three_phase
    end: 0.3
