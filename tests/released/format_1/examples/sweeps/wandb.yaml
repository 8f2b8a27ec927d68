# A search that W&B's server directs, so it needs an account and a connection:
#   wandb sweep examples/sweeps/wandb.yaml
#   wandb agent --count 30 ENTITY/lightning-marl/SWEEP_ID
project: lightning-marl
program: lightning-marl
command:
  - ${env}
  - ${program}
  - fit
  - lola
  - ipd
  - --seeds=4
  - --wandb.mode=online
  - ${args}
method: bayes
metric:
  name: eval/team_return # the mean over the run's seeds
  goal: maximize
parameters:
  model.lr:
    distribution: log_uniform_values
    min: 0.01
    max: 1.0
  model.lookahead_lr:
    distribution: log_uniform_values
    min: 0.1
    max: 10.0
  model.rule:
    values: [lola, sos]
