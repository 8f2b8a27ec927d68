"""Finite games as a user would write them."""

import torch

import lightning_marl as lm


class Nim(lm.Game):
    """Two agents take 1 or 2 of 4 to 7 sticks in turn, and whoever takes the last one wins. Both see the sticks."""

    finite = lm.Finite({"sticks": (8,), "mover": (2,)}, (4, 2))

    def __init__(self, horizon: int | None = 7):
        super().__init__(2, (1,), lm.Discrete(2), horizon, discount=0.9, reset_noise=2)

    def reset(self, noise):
        return {"sticks": 4 + (4 * noise[..., :1]).long(), "mover": (2 * noise[..., 1:]).long()}

    def step(self, state, action, noise):
        sticks = (state["sticks"] - 1 - action.gather(-1, state["mover"])).clamp_min(0)
        moves = (state["mover"] == torch.arange(2, device=self.device)).to(self.dtype)
        reward = (sticks == 0) * (2 * moves - 1)
        return lm.Outcome({"sticks": sticks, "mover": 1 - state["mover"]}, reward, sticks[..., 0] == 0)

    def observe(self, state):
        return torch.stack([state["sticks"]] * 2, -2).to(self.dtype) / 3

    def action_mask(self, state):
        two = torch.arange(2, device=self.device)
        return (state["mover"] == two)[..., None] & (state["sticks"] > two)[..., None, :]
