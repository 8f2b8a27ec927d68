# Densities and volumes in a box mean nothing on five weights that should add up to 1.
algorithms: [ddpg_om, ddpg_tom, masac, masql, pr2, gr2, rommeo, jsql, gpf, agpf, ccf, accf]
games: [spread, speaker_listener, adversary, tag, push, spread_assigned]
settings:
  env:
    actions: force
