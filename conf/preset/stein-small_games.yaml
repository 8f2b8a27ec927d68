# Where every row has the same observation, a few rows of particles are enough.
algorithms: [masql, pr2, gr2, jsql, gpf, agpf, ccf, accf]
games: [beauty, differential, max_of_two, max_of_three, matrix, pennies, rps, stag_hunt, chicken]
settings:
  model:
    particle_stride: 16
