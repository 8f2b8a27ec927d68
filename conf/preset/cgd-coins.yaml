# Unscaled steps need a far higher rate, and more of them.
algorithms: [mavpg, cgd, lola, sos, copg]
games: [coin, coin_lola, coin_two]
when:
  model.rule: [cgd]
  model.rms: [null, false]
unless:
  model.rule: [rcgd, gda, lookahead, lola, lola_full, sos]
settings:
  model:
    lr: 3.0
  trainer:
    max_steps: 400
