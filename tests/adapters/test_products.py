"""Branched, mixed and unlike actions of external environments."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torchrl.data import Bounded, Categorical, Composite, Unbounded

import lightning_marl as lm
from lightning_marl.adapters.spaces import Actions
from lightning_marl.adapters.specs import Member
from tests.toys import toy_fit

KART = spaces.Dict(gear=spaces.Discrete(3, start=-1), throttle=spaces.Box(0, 10, (1,)), lights=spaces.MultiBinary(2))
SPACES = {"kart": KART, "dials": spaces.MultiDiscrete([3] * 12), "signal": spaces.Discrete(4), "tram": spaces.Box(2, 3)}


class Town(ParallelEnv):
    """It insists on actions of each agent's own space that its masks allow."""

    max_cycles = 3

    def __init__(self, agents=tuple(SPACES)):
        self.possible_agents = list(agents)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return SPACES[agent]

    def show(self):
        masks = {"kart": {"gear": [1, 0, 1]}, "dials": [0, 1, 1] * 12, "signal": [0, 1, 1, 0], "tram": None}
        return dict.fromkeys(self.agents, (0.5,)), {agent: {"action_mask": masks[agent]} for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.show()

    def step(self, actions):
        assert all(SPACES[agent].contains(action) for agent, action in actions.items())
        assert actions.get("kart", {}).get("gear") != 0
        assert np.all(actions.get("dials", 1))
        assert actions.get("signal", 1) in (1, 2)
        (observations, infos), flags = self.show(), dict.fromkeys(self.agents, False)
        return observations, dict.fromkeys(self.agents, 1.0), flags, flags, infos


def test_few_combinations_are_one_choice_and_many_are_branches():
    assert Actions("a", spaces.MultiBinary(6)).space == lm.Discrete(64)
    assert Actions("a", spaces.MultiBinary(7)).space == lm.Product((2,) * 7)
    assert Actions("a", spaces.Discrete(1000)).space == lm.Discrete(1000)


def test_a_vector_reaches_each_part_of_a_mixed_action():
    actions = Actions("kart", KART)
    order = {"gear": [0, 0, 1], "lights": [0, 1, 1, 0]}
    vector = [entry for name in KART if name in order for entry in order[name]]
    native = actions.native(np.array([*vector, 7.5, 0, 0]))
    assert (native["gear"], native["lights"].tolist(), native["throttle"].tolist()) == (1, [1, 0], [7.5])


def test_a_branch_with_no_legal_choice_makes_the_agent_wait():
    assert not Actions("kart", KART).legal({"gear": [0, 0, 0]}).any()


def test_a_mask_of_many_combinations_names_the_option_that_reads_it():
    with pytest.raises(lm.RunError, match="flatten"):
        Actions("a", spaces.MultiDiscrete([9, 9])).legal(np.ones(81))


def test_torchrl_specs_may_mix_kinds():
    actions = Composite(speed=Bounded(0, 4, (2, 1)), gear=Categorical(3, (2,)), shape=(2,))
    member = Member("kart", "karts", None, Composite(observation=Unbounded((2, 1)), shape=(2,)), actions)
    assert member.space == lm.Product((3,), lm.Box(1, 0, 4))
    native = member.native(np.array([[0, 1, 0, 3.5], [0, 0, 1, 9]]))
    assert (native["gear"].tolist(), native["speed"].tolist()) == ([1, 2], [[3.5], [4]])


@pytest.mark.parametrize(
    ("algorithm", "agents"), [("mappo", list(SPACES)), ("maddpg", list(SPACES)), ("iql", ["dials", "signal"])]
)
def test_every_agent_gets_a_legal_action_of_its_own_space(algorithm, agents):
    overrides = {"env.task": f"{__name__}:Town", "env.arguments": {"agents": agents}}
    if algorithm != "mappo":
        overrides |= {"model.rollout_steps": 4, "model.batch_size": 8, "model.warmup_frames": 8}
    run = toy_fit(algorithm, "pettingzoo", overrides)
    assert run.evaluate(episodes=2)["eval/team_return"].item() == 3 * len(agents)
    assert lm.load(run.path).policy().act({"dials": [0.5]})["dials"].shape == (12,)


def test_flatten_keeps_one_choice_among_all_combinations():
    class Pad(Town):
        def action_space(self, agent):
            return spaces.MultiDiscrete([9, 9])

    assert lm.PettingZooGame(Pad, flatten=True).action_spaces[0] == lm.Discrete(81)
    assert torch.equal(lm.PettingZooGame(Pad).heads([0]).first, torch.tensor([[0] * 9 + [9] * 9]))
