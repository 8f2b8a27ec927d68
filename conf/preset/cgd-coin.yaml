algorithms: [cgd]
games: [coin]
settings:
  trainer:
    max_steps: 400
