description: Coin game on a walled 4x4 grid; the first pick-up ends it
class_path: lightning_marl.envs.coin.CoinGame
