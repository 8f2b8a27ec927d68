description: Learners that can add a fixed gift to their move
class_path: lightning_marl.algorithms.incentives.gift_baselines.DiscreteGifts
