# Who learns to cooperate in the iterated prisoner's dilemma?
#   lightning-marl sweep examples/sweeps/ipd.yaml
algorithms:
  gda: {label: GDA}
  cgd: {label: CGD}
  lola: {label: LOLA}
  lio: {label: LIO}
games: [ipd]
seed: 100
seeds: 10
settings:
  trainer.max_steps: 200
  evaluation.every: 2
