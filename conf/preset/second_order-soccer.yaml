# At the full rate these rules' second-order terms swamp the gradient, and nothing is learned.
algorithms: [mavpg, cgd, copg, lola, sos]
games: [soccer]
when:
  model.rule: [cgd, rcgd, lookahead, lola, lola_full, sos]
settings:
  model:
    lookahead_lr: 0.0002
