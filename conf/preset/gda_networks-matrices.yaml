# The rates for tables would saturate a network.
algorithms: [gda, lola_dice, advantage_alignment]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
when:
  model.policy: [mlp, lstm]
settings:
  model:
    lr: 0.003
