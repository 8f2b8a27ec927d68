"""Agents share experience only if they are paid alike."""

from pathlib import Path

import pytest
import torch

import lightning_marl as lm
from lightning_marl.functional.streams import normal
from lightning_marl.training.setups import setup_from
from tests.toys import plain_trainer, toy_fit


class Signs(lm.Game):
    """Each of three agents sees a number, and is paid for matching its sign, with noise. The last may differ."""

    def __init__(self, last: float = 1.0, offset: float = 0.0, scale: float = 1.0, told: bool = False):
        super().__init__(3, (2,), lm.Discrete(2), horizon=4, reset_noise=3, step_noise=6)
        self.last, self.offset, self.scale, self.told = last, offset, scale, told

    def reset(self, noise):
        return {"number": normal(noise)}

    def step(self, state, action, noise):
        reward = state["number"] * (2 * action - 1) * noise.new_tensor([1, 1, self.last]) + normal(noise[..., 3:])
        done = torch.zeros_like(noise[..., 0], dtype=torch.bool)
        return lm.Outcome({"number": normal(noise[..., :3])}, self.scale * reward + self.offset, done)

    def observe(self, state):
        return torch.stack([state["number"], torch.arange(3.0).expand_as(state["number"]) * self.told], -1)


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("pennies", {}),
        ("imp", {}),
        ("matrix", {"env.payoffs": [[[3, 3], [0, 0]], [[0, 1], [0, 1]]]}),
        (Signs, {"env.last": -1}),
        (Signs, {"env.last": -1, "env.scale": 1e-4}),
        (Signs, {"env.last": -1, "env.offset": 1e4}),
    ],
)
def test_seql_is_refused_where_agents_are_paid_differently(game, settings):
    with pytest.raises(lm.ConfigError, match=r"shared_experience.*\biql"):
        toy_fit("seql", game, settings)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        *((name, {}) for name in ("ipd", "chicken", "rps", "foraging", "coin", "escape_room")),
        (Signs, {}),
        (Signs, {"env.last": -1, "env.told": True}),
        (Signs, {"env.last": -1, "opponents.agent_2": "uniform"}),
    ],
)
def test_it_is_accepted_where_they_are_alike_or_can_tell_each_other_apart(game, settings):
    assert setup_from("seql", game, (), settings).model.shared_experience


def test_borrowed_values_line_ups_and_plain_trainers_are_checked_too():
    with pytest.raises(lm.ConfigError, match="targets"):
        setup_from("iql", "pennies", (), {"model.targets": "our-double"})
    with pytest.raises(lm.ConfigError, match="shared_experience"):
        setup_from("lineup", "pennies", (), {"model.methods": ["seql"]})
    with pytest.raises(lm.ConfigError, match="shared_experience"):
        plain_trainer(2).fit(lm.IQL(Signs(last=-1), shared_experience=True))


def test_a_team_is_refused_where_its_mean_reward_never_changes():
    with pytest.raises(lm.ConfigError, match="zero-sum"):
        toy_fit("jsql", "pennies")
    assert not Path("runs").exists()
    assert setup_from("jsql", "pennies", (), {"opponents.agent_1": "uniform"}).model.seats == (0,)
