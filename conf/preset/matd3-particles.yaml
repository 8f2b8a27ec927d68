# A faster actor saturates its tanh before the critics know anything.
algorithms: [matd3]
games: [spread, speaker_listener, adversary, tag, push, spread_assigned]
settings:
  model:
    lr: 0.002
  lr:
    end: 0.0005
