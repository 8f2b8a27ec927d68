# Reciprocity needs a memory of thefts. The entropy bonus keeps thefts, and so answers to them, in the data. With a
# longer trace or less entropy the agents cooperate as well, but forgive a greedy opponent too readily.
algorithms: [advantage_alignment]
games: [coin_lola]
settings:
  model:
    trace_decay: 0.62
    share_weights: true
    hidden: [64]
    rollout_steps: 16
    lr: 0.01
    entropy_coef: 0.1
    gae_lambda: 0.4
    alignment_coef: 0.55
    max_correction: null
    standardize_advantages: false
    standardize_observations: false
  trainer:
    max_steps: 600
  evaluation:
    every: 100
    episodes: 128
