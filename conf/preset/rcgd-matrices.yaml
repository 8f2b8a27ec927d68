# RMS scaling moves every logit by about lr.
algorithms: [mavpg, cgd, lola, sos, copg]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
when:
  model.rule: [null, rcgd]
unless:
  model.policy: [mlp, lstm]
settings:
  model:
    lr: 0.02
    lookahead_lr: 0.1
