description: Learners that can add a fixed gift to their move
class_path: lightning_marl.algorithms.gift_baselines.DiscreteGifts
