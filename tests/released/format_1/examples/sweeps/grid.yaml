# Grids for all cells, for one algorithm and for one game. List the cells with:
#   lightning-marl sweep examples/sweeps/grid.yaml --dry_run
seeds: 5
settings:
  trainer.max_steps: 100
grid:
  model.lr: [0.1, 0.3]
algorithms:
  gda:
  lola:
    grid:
      model.lookahead_lr: [0.5, 2]
    games: [ipd]
games:
  ipd:
    settings:
      env.horizon: 20
  coin_two:
    grid:
      model.hidden: [[32], [32, 32]]
