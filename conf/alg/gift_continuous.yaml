description: Learners that draw the size of their gifts as part of their action
class_path: lightning_marl.algorithms.gift_baselines.ContinuousGifts
