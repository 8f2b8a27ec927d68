description: LOLA through imagined learning steps on fresh batches
class_path: lightning_marl.algorithms.lola_dice.LOLADiCE
