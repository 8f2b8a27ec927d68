algorithms: [madpg, matd3]
games: [spread, speaker_listener, adversary, tag, push, spread_assigned]
settings:
  env:
    actions: continuous
