description: Coin game of the LOLA paper; one coin of alternating colour on a 3x3 torus
class_path: lightning_marl.envs.coin.CoinGame
env:
  grid_size: 3
  horizon: 150
  wrap: true
  allow_stay: false
  block_collisions: false
  respawn: alternate
  view: own
  discount: 0.96
