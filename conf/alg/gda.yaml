description: Naive learners that each ascend their own policy gradient
class_path: lightning_marl.algorithms.gda.GDA
