# Each agent sees half of the state, and the critics see both halves.
algorithms: [gda, mavpg, cgd, copg, lola, sos, lola_dice, advantage_alignment]
games: [soccer]
when:
  env.obs: [partial]
settings:
  model:
    critic: all
