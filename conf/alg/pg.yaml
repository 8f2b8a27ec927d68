description: LIO's learners without gifts, by REINFORCE
class_path: lightning_marl.algorithms.reinforce.Reinforce
