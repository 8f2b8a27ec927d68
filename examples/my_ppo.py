"""A method with one term changed.

lightning-marl fit examples/my_ppo.py:PenalisedPPO examples/my_game.py:PublicGoods --trainer.max_steps 30
"""

import lightning_marl as lm


class PenalisedPPO(lm.PPO):
    """PPO that also pays for the KL divergence from the policy that played.

    Args:
        beta: the weight of that penalty.
    """

    def __init__(self, game, *, beta: float = 1.0, **kwargs):
        super().__init__(game, **kwargs)
        self.beta = beta

    def surrogate(self, ratio, advantage):
        divergence = ratio - 1 - ratio.log()  # Its mean over the batch estimates the KL divergence.
        return super().surrogate(ratio, advantage) - self.beta * divergence
