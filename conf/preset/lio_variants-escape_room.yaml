# Their meta-gradients are noisier, so the usual cost wears the gifts away. Critics must keep up with the gifts.
algorithms: [lio_ac, lio_decentralized]
games: [escape_room]
settings:
  model:
    cost_lr: 0.00003
    tau: 0.1
