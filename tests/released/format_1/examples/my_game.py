"""A game of your own.

lightning-marl check examples/my_game.py:PublicGoods
lightning-marl fit ippo examples/my_game.py:PublicGoods --trainer.max_steps 30
"""

import torch

import lightning_marl as lm


class PublicGoods(lm.Game):
    """Each round, an agent keeps its coin (0) or adds it to a pot (1) that grows and is shared among all.

    Args:
        num_agents: the number of players.
        growth: multiplies the pot. Between 1 and `num_agents`, adding pays the group and keeping pays oneself.
    """

    def __init__(self, num_agents: int = 3, growth: float = 2.0):
        super().__init__(num_agents, observation_shape=(num_agents,), actions=lm.Discrete(2), horizon=5)
        self.growth = growth

    def reset(self, noise):
        return {"added": noise.new_zeros(*noise.shape[:-1], self.num_agents)}

    def step(self, state, action, noise):
        added = action.to(self.dtype)
        reward = 1 - added + self.growth * added.mean(-1, keepdim=True)
        return lm.Outcome({"added": added}, reward, terminated=torch.zeros_like(added[..., 0], dtype=torch.bool))

    def observe(self, state):  # everyone sees who added last round
        return torch.stack([state["added"]] * self.num_agents, -2)
