# Logits of 0 would start on the equilibrium.
algorithms: [gda, mavpg, cgd, lola, sos, copg, lola_dice, advantage_alignment]
games: [imp, pennies, rps]
settings:
  model:
    table_std: 1.0
