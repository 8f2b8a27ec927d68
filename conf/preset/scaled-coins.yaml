# Unscaled steps barely move a network at the default rate.
algorithms: [mavpg, cgd, lola, sos, copg]
games: [coin, coin_lola, coin_two]
when:
  model.rule: [gda, lookahead, lola, lola_full, sos]
settings:
  model:
    rms: true
