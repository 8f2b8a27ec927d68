algorithms: [gda, lola_dice, advantage_alignment]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
unless:
  model.policy: [mlp, lstm]
settings:
  model:
    optimizer: sgd
