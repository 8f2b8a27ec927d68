description: Competitive policy gradient, which is CGD on agent 0's advantage in a zero-sum game
class_path: lightning_marl.algorithms.copg.CoPG
model:
  rule: cgd
  objective_weights: [1.0, 0.0]
