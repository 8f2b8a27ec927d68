algorithms: [ddpg_om, ddpg_tom, masac, masql, pr2, gr2, rommeo, jsql, gpf, agpf, ccf, accf]
games: [matrix, pennies, rps, stag_hunt, chicken, ipd, ipd_lio, imp]
settings:
  env:
    actions: mixed
