# Unscaled steps barely move a network, and a batch's sampling error is far above 1%.
algorithms: [mavpg, cgd, copg, lola, sos]
games: [soccer]
settings:
  model:
    rms: true
    solver_rtol: 0.05
    solver_reuse: false
