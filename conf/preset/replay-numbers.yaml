algorithms: [ddpg, maddpg, madpg, matd3, ddpg_om, ddpg_tom, masac, masql, pr2, gr2, rommeo, jsql, gpf, agpf, ccf, accf, lineup]
games: [beauty, differential, max_of_two, max_of_three]
settings:
  model:
    hidden: [32, 32]
    num_envs: 10
    rollout_steps: 1
    updates_per_step: 10
    batch_size: 64
    buffer_size: 10000
    warmup_frames: 300
  trainer:
    max_steps: 180
    log_every_n_steps: 2
  evaluation:
    every: 10
    episodes: 256
