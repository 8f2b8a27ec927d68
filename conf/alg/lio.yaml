description: Learning to incentivize others, by differentiating through their learning step
class_path: lightning_marl.algorithms.lio.LIO
