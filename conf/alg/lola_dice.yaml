description: LOLA through imagined learning steps on fresh batches
class_path: lightning_marl.algorithms.gradient.lola_dice.LOLADiCE
