# The settings for tables would saturate a network.
algorithms: [gda, mavpg, cgd, lola, sos, copg, lola_dice, advantage_alignment]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
when:
  model.policy: [mlp, lstm]
unless:
  model.rms: [false]
settings:
  model:
    standardize_advantages: null
    gae_lambda: 0.95
    lr: 0.003
