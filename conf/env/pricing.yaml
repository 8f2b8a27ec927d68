description: Firms set prices under logit demand, for ever; the study of algorithmic collusion
class_path: lightning_marl.envs.pricing.Pricing
evaluation:
  episodes: 64
