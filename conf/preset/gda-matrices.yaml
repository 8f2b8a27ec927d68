algorithms: [gda]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
settings:
  model:
    optimizer: sgd
