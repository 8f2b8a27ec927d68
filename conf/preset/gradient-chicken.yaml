# A crash costs 100, so gradients are large.
algorithms: [gda, mavpg, cgd, lola, sos, copg, lola_dice, advantage_alignment]
games: [chicken]
unless:
  model.policy: [mlp, lstm]
settings:
  model:
    lr: 0.05
