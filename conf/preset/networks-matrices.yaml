# The rates for tables would saturate a network.
algorithms: [mavpg, cgd, lola, sos, copg]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
when:
  model.policy: [mlp, lstm]
unless:
  model.rms: [false]
settings:
  model:
    rms: true
    lr: 0.003
