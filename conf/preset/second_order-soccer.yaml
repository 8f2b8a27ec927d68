# A batch's second-order terms are mostly noise here, and even within their bound they keep the policy exploitable.
algorithms: [mavpg, cgd, copg, lola, sos]
games: [soccer]
when:
  model.rule: [cgd, rcgd, lookahead, lola, lola_full, sos]
settings:
  model:
    lookahead_lr: 0.0002
