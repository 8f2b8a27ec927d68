import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, MultiOneHot, OneHot, Unbounded

import lightning_marl as lm
from lightning_marl.adapters.pettingzoo import PettingZooGame
from lightning_marl.adapters.spaces import Actions, Observations
from lightning_marl.adapters.specs import Member
from tests.adapters.parts import Relay


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[1, 1], [5, 0]]), 12),
        (spaces.MultiBinary(3), 8),
        (spaces.Dict(move=spaces.Discrete(2, start=4), say=spaces.Tuple([spaces.MultiBinary(1)] * 2)), 8),
    ],
)
def test_branches_are_numbered_one_to_one(space, count):
    actions = Actions("a", space)
    natives = [actions.native(np.int64(k)) for k in range(count)]
    assert actions.space == lm.Discrete(count)
    assert all(map(space.contains, natives))
    assert len(set(map(repr, natives))) == count


@pytest.mark.parametrize("mask", [([1, 0], [0, 1, 1]), np.array([1, 0, 0, 1, 1]), [0, 1, 1, 0, 0, 0]])
def test_a_mask_may_come_by_branch_or_by_combination(mask):
    actions = Actions("a", spaces.MultiDiscrete([2, 3]))
    assert [actions.native(k).tolist() for k in np.flatnonzero(actions.legal(mask))] == [[0, 1], [0, 2]]


def test_boxes_keep_their_units_where_they_can():
    same, differing = spaces.Box(0, 4, (2, 2)), spaces.Box(np.float32([0, -5]), np.float32([1, 5]))
    assert Actions("a", same).space == lm.Box(4, 0, 4)
    assert Actions("a", same).native(np.array([0, 1, 4.001, 3, 9])).tolist() == [[0, 1], [4, 3]]
    assert Actions("a", differing).space == lm.Box(2)
    assert Actions("a", differing).native(np.array([0, 0.5])).tolist() == [0.5, 2.5]
    half_open = Actions("a", spaces.Box(0, np.inf, (2,)))
    assert (half_open.space.bounded, half_open.native(np.array([-3, 7.0])).tolist()) == (False, [0, 7])
    largest = np.finfo(np.float32).max
    assert not Actions("a", spaces.Box(-largest, largest, (2,))).space.bounded


@pytest.mark.parametrize(
    ("space", "words"),
    [
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), "all discrete or all real"),
        (spaces.Box(0, 3, (2,), np.int64), "all discrete or all real"),
        (spaces.Text(4), "no policy here"),
        (spaces.MultiDiscrete([10] * 5), "100,000 actions"),
    ],
)
def test_actions_that_cannot_be_flattened_are_refused(space, words):
    with pytest.raises(lm.ConfigError, match=words):
        Actions("a", space)


def test_agents_cannot_mix_kinds_of_action():
    class Mixed(Relay):
        def action_space(self, agent):
            return spaces.Discrete(2) if agent == "early" else spaces.Box(0, 1)

    with pytest.raises(lm.ConfigError, match="cannot mix discrete and continuous"):
        PettingZooGame(Mixed)


def test_an_observation_is_as_wide_as_the_product_of_its_shape():
    space = spaces.Dict(board=spaces.Box(0, 9, (2, 3)), turn=spaces.Discrete(3), action_mask=spaces.MultiBinary(4))
    seen, board = Observations("a", space), np.arange(6).reshape(2, 3)
    assert seen.size == 9
    assert seen.flat({"board": board, "turn": 1}).tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 0]
    with pytest.raises(lm.RunError, match=r"entry 'board', has shape \(3, 2\), but should have shape \(2, 3\)"):
        seen.flat({"board": board.T, "turn": 1})
    with pytest.raises(lm.RunError, match=r"is -1, which is not in Discrete\(3\)"):
        seen.flat({"board": board, "turn": -1})
    with pytest.raises(lm.RunError, match="no entry 'turn'"):
        seen.flat({"board": board})


def member(**actions):
    return Member(
        "a", "agents", 0, Composite(observation=Unbounded((2, 1)), shape=(2,)), Composite(actions, shape=(2,))
    )


@pytest.mark.parametrize(
    ("specs", "count"),
    [
        ({"action": Categorical(3, (2, 1))}, 3),
        ({"action": OneHot(3, (2, 3))}, 3),
        ({"action": MultiOneHot([2, 3], (2, 5))}, 6),
        ({"action": MultiCategorical([2, 3], (2, 2))}, 6),
        ({"action": Binary(3, (2, 3))}, 8),
        ({"move": Categorical(3, (2,)), "say": OneHot(2, (2, 2))}, 6),
    ],
)
def test_torchrl_branches_are_numbered_one_to_one(specs, count):
    agent = member(**specs)
    natives = [agent.native(np.array([k, 0])) for k in range(count)]
    assert agent.space == lm.Discrete(count)
    assert all(specs[key].is_in(native[key]) for native, key in itertools.product(natives, specs))
    assert len(set(map(repr, natives))) == count


def test_torchrl_boxes_are_joined_and_a_mixture_is_refused():
    agent = member(push=Bounded(-2, 2, (2, 1)), say=Bounded(0, 1, (2, 2)))
    native = agent.native(np.array([[1, -1, 0.0]] * 2))
    assert torch.cat([native["push"], native["say"]], 1).tolist() == [[2, 0, 0.5]] * 2
    with pytest.raises(lm.ConfigError, match="all discrete or all real"):
        member(push=Bounded(-2, 2, (2, 1)), say=Categorical(2, (2,)))
