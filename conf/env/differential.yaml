description: One-shot games with smooth rewards, chosen by name
class_path: lightning_marl.envs.differential.DifferentialGame
env:
  name: zero_sum
