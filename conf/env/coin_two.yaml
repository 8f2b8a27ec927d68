description: Coin game of JaxMARL; one coin per colour on a 3x3 torus
class_path: lightning_marl.envs.coin.CoinGame
env:
  grid_size: 3
  horizon: 50
  wrap: true
  block_collisions: false
  respawn: same
  view: own
  discount: 0.96
