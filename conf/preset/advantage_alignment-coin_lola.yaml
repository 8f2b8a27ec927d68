# Reciprocity needs a memory of thefts. With a little less alignment_coef or gae_lambda, both end up greedy.
algorithms: [advantage_alignment]
games: [coin_lola]
settings:
  model:
    trace_decay: 0.9
    share_weights: true
    hidden: [64]
    rollout_steps: 16
    lr: 0.01
    entropy_coef: 0.05
    gae_lambda: 0.65
    alignment_coef: 0.25
  trainer:
    max_steps: 400
  evaluation:
    every: 100
    episodes: 128
