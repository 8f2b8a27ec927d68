description: First-order opponent shaping, which returns favours and harm
class_path: lightning_marl.algorithms.advantage_alignment.AdvantageAlignment
model:
  updates_per_step: 1
