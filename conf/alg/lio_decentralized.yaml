description: LIO through fitted models of the others, without reading their weights
class_path: lightning_marl.algorithms.lio.LIO
model:
  decentralized: true
