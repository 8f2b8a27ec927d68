# Without these, an actor saturates its tanh before the critics know anything.
algorithms: [matd3]
games: [spread, speaker_listener, adversary, tag, push, spread_assigned]
settings:
  model:
    lr: 0.005
    logit_coef: 0.01
    warmup_frames: 10000
  lr:
    end: 0.0005
