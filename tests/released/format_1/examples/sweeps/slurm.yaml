# One Slurm job per cell. Add your cluster's partition and account, and run this on a login node:
#   lightning-marl sweep examples/sweeps/slurm.yaml
algorithms: [gda, mavpg, ippo]
games: [coin, soccer]
seeds: 8
slurm:
  timeout_min: 120
  cpus_per_task: 4
  mem: 8G
