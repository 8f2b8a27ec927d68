# A continuing game has no episodes to collect whole.
name: gradient-pricing
algorithms: [gda, mavpg, cgd, lola, sos, copg, ippo, mappo, advantage_alignment]
games: [pricing]
when:
  env.horizon: [null]
settings:
  model:
    rollout_steps: 32
