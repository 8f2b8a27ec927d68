# Four weights need few iterations, and 32-bit floats cannot meet the usual tolerance.
algorithms: [mavpg, cgd, copg, lola, sos]
games: [lq]
settings:
  model:
    solver_rtol: 0.001
    solver_max_iterations: 10
    solver_reuse: false
