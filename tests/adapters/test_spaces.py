import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, MultiOneHot, OneHot, Unbounded

import lightning_marl as lm
from lightning_marl.adapters.observations import Observations
from lightning_marl.adapters.spaces import Actions
from lightning_marl.adapters.specs import Member


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[1, 1], [5, 0]]), 12),
        (spaces.MultiBinary(3), 8),
        (spaces.MultiDiscrete([2, 3], np.uint8), 6),
        (spaces.Box(-128, 127, (), np.int8), 256),
        (spaces.Box(np.array([[-2], [7]]), np.array([[0], [8]]), dtype=np.int32), 6),
        (spaces.Box(2**64 - 3, 2**64 - 1, (1,), np.uint64), 3),
        (spaces.Tuple([spaces.Box(0, 1, (2,), np.bool_), spaces.Discrete(2)]), 8),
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
        (spaces.Box(0, np.inf, (2,), np.int64), "integers without bounds"),
        (spaces.Text(4), "no policy here"),
        (spaces.Discrete(100_000), "100,000 actions"),
    ],
)
def test_actions_that_cannot_be_flattened_are_refused(space, words):
    with pytest.raises(lm.ConfigError, match=words):
        Actions("a", space)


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


LANE_AND_WEAPON = spaces.Dict(lane=spaces.Discrete(3), weapon=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (LANE_AND_WEAPON, {"weapon": np.int8([0, 1]), "lane": np.int8([1, 0, 1])}),
        (LANE_AND_WEAPON, {"weapon": None, "lane": np.int8([0, 0, 1])}),
        (spaces.Tuple([LANE_AND_WEAPON, spaces.Discrete(2)]), ({"weapon": np.int8([1, 0]), "lane": None}, None)),
        (
            spaces.Dict(aim=spaces.MultiDiscrete([2, 2]), keys=spaces.MultiBinary(3)),
            {"keys": np.int8([0, 1, 2]), "aim": (np.int8([1, 1]), np.int8([0, 1]))},
        ),
    ],
)
def test_a_mask_allows_just_what_gymnasium_samples_with_it(space, mask):
    def flat(action):
        return tuple(spaces.flatten(space, action))

    actions = Actions("a", space)
    space.seed(0)
    allowed = {flat(actions.native(k)) for k in np.flatnonzero(actions.legal(mask))}
    assert allowed == {flat(space.sample(mask)) for _ in range(100)}


@pytest.mark.parametrize(
    ("mask", "words"), [({"line": [1, 1, 1]}, r"entries \['line'\]"), ({"lane": [1, 1]}, r"'lane', has shape \(2,\)")]
)
def test_a_mask_that_does_not_match_the_actions_is_named(mask, words):
    with pytest.raises(lm.RunError, match=words):
        Actions("a", LANE_AND_WEAPON).legal(mask)


@pytest.mark.parametrize("mask", [[0, 0, 0, -np.inf, 0, 0], [0, -1e9, 0, 0, 0], {"lane": [0, 0, -1e9]}])
def test_a_mask_for_logits_is_refused(mask):
    with pytest.raises(lm.RunError, match=r"action_mask for a.* 1 for a legal action"):
        Actions("a", LANE_AND_WEAPON).legal(mask)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.int64])
def test_discrete_observations_are_checked_by_range_whatever_their_type(dtype):
    space = spaces.MultiDiscrete([[2, 3], [4, 2]], dtype, seed=0, start=[[1, 0], [5, 0]])
    seen = Observations("a", space)
    for value in (space.sample() for _ in range(5)):
        assert seen.flat(value).tolist() == spaces.flatten(space, value).tolist()
    for wrong in (0, 3, 1.5, np.nan):
        with pytest.raises(lm.RunError, match="which is not in MultiDiscrete"):
            seen.flat([[wrong, 0], [5, 0]])


@pytest.mark.parametrize("wrap", [lambda x: x, np.array, lambda x: [x], lambda x: torch.tensor([[x]])])
def test_a_single_number_is_a_scalar_or_an_array_at_any_depth(wrap):
    space = spaces.Tuple([spaces.Box(0, 9, ()), spaces.Dict(a=spaces.Box(0, 9, (1,)), b=spaces.Discrete(2))])
    assert Observations("a", space).flat((wrap(3.0), {"a": wrap(4.0), "b": wrap(1)})).tolist() == [3, 4, 0, 1]
    with pytest.raises(lm.RunError, match=r"should have shape \(2,\)"):
        Observations("a", spaces.Box(0, 9, (2,))).flat(wrap(3.0))


def test_text_and_alternatives_become_one_hot():
    space = spaces.OneOf([spaces.Text(2, charset="ba"), spaces.Box(0, 9, (1,))])
    seen = Observations("a", space)
    assert seen.flat((0, "b")).tolist() == [1, 0, 0, 1, 0, 0, 0]
    assert seen.flat((np.int64(1), [7])).tolist() == [0, 1, 0, 0, 0, 0, 7]
    for wrong, kind in (((0, "c"), "Text"), ((2, "a"), "OneOf")):
        with pytest.raises(lm.RunError, match=f"which is not in {kind}"):
            seen.flat(wrong)
    with pytest.raises(lm.ConfigError, match="no policy here can read"):
        Observations("a", spaces.Graph(spaces.Discrete(2), None))


@pytest.mark.parametrize("stack", [False, True])
def test_a_sequence_is_padded_and_every_item_counts(stack):
    birds = spaces.Sequence(spaces.Dict(height=spaces.Box(0, 0, (1,)), kind=spaces.Discrete(1)), stack=stack)
    seen = Observations("a", spaces.Dict(birds=birds), max_items=2)
    for count, expected in enumerate(([0] * 6, [1, 0, 1, 0, 0, 0], [1, 0, 1] * 2)):
        empty = create_empty_array(birds.feature_space, 0) if stack else ()  # Gymnasium cannot sample it stacked.
        assert seen.flat({"birds": birds.sample((count, None)) if count else empty}).tolist() == expected
    with pytest.raises(lm.RunError, match=r"has 3 items, but --env\.max_items is 2"):
        seen.flat({"birds": birds.sample((3, None))})
    with pytest.raises(lm.ConfigError, match="max_items must say"):
        Observations("a", birds)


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
        ({"action": Bounded(-1, 1, (2, 2), dtype=torch.int32)}, 9),
        ({"move": Categorical(3, (2,)), "say": OneHot(2, (2, 2))}, 6),
    ],
)
def test_torchrl_branches_are_numbered_one_to_one(specs, count):
    agent = member(**specs)
    natives = [agent.native(np.array([k, 0])) for k in range(count)]
    assert agent.space == lm.Discrete(count)
    assert all(specs[key].is_in(native[key]) for native, key in itertools.product(natives, specs))
    assert len(set(map(repr, natives))) == count


def test_torchrl_boxes_are_joined():
    agent = member(push=Bounded(-2, 2, (2, 1)), say=Bounded(0, 1, (2, 2)))
    native = agent.native(np.array([[1, -1, 0.0]] * 2))
    assert torch.cat([native["push"], native["say"]], 1).tolist() == [[2, 0, 0.5]] * 2
