"""Grids of runs, on local processes or on Slurm."""
