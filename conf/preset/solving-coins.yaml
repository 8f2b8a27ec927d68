# A batch's sampling error is far above 1%, and its solution says little about the next batch's.
algorithms: [mavpg, cgd, lola, sos, copg]
games: [coin, coin_lola, coin_two]
settings:
  model:
    solver_rtol: 0.01
    solver_reuse: false
