# The baseline of the reasoning methods, which all take the others' actions from the buffer.
algorithms: [maddpg, madpg, matd3]
games: [beauty, differential, max_of_two, max_of_three]
settings:
  model:
    other_actions: buffer
