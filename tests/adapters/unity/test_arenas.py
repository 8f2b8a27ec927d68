"""The bookkeeping, on messages that are written out by hand."""

import itertools
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_marl.adapters.unity.arenas import Arenas
from lightning_marl.adapters.unity.behaviours import AgentId, AgentReport, Behaviour, Cast, Team
from lightning_marl.adapters.unity.scenes import Scenes
from lightning_marl.adapters.unity.survey import survey
from lightning_marl.envs.actions import Box, Discrete, Product
from lightning_marl.errors import ConfigError, RunError

CAT, DOG = Behaviour("cat", 1, 0, (3,)), Behaviour("dog", 2, 0, (2, 2))


class Script:
    """Gives its messages in turn, and then empty ones."""

    timeout = 60.0

    def __init__(self, *messages):
        self.behaviours = {"cat": CAT, "dog": DOG}
        self.messages, self.received, self.resets, self.closed = iter(messages), [], [], False

    def close(self):
        self.closed = True

    def reset(self, parameters):
        self.resets.append(parameters)
        return next(self.messages)

    def step(self, actions):
        self.received.append({agent.number: int(action) for agent, action in actions.items()})
        return next(self.messages, [])


def cat(number, sees=0.0, reward=0.0, **more):
    return AgentReport(AgentId("cat", number), np.array([sees]), reward, **more)


def dog(number, sees=0.0, reward=0.0, **more):
    return AgentReport(AgentId("dog", number), np.array([sees, sees]), reward, **more)


def group(*members):
    return Team(members, grouped=True)


def alone(counts):
    return {Team((behaviour,)): count for behaviour, count in counts.items()}


def cast_of(arenas, *teams):
    return Cast(arenas, tuple(team if isinstance(team, Team) else Team((team,)) for team in teams))


def started(teams, arenas, *messages):
    scene = Arenas(Script(*messages), cast_of(arenas, *teams))
    scene.reset({})
    return scene


def step(scene, actions=0):
    return scene.step(np.broadcast_to(actions, (scene.cast.arenas, len(scene.cast.places))))


def seen(view):
    return view.observation[..., 0].tolist()


def test_sorted_ids_are_dealt_to_arenas_in_blocks_and_followed_by_id():
    first = [dog(9, 9), cat(7, 7), cat(2, 2), dog(4, 4), cat(5, 5), cat(3, 3)]
    second = [cat(k, 10 * k, k) for k in (3, 7, 5, 2)] + [dog(k, 10 * k, k) for k in (4, 9)]
    scene = started((CAT, CAT, DOG), 2, first, second)
    assert scene.view().observation.tolist() == [[[2, 0], [3, 0], [4, 4]], [[5, 0], [7, 0], [9, 9]]]
    result = step(scene, [[0, 1, 2], [2, 0, 3]])
    assert scene.engine.received == [{2: 0, 3: 1, 4: 2, 5: 2, 7: 0, 9: 3}]
    assert (seen(result), result.reward.tolist()) == ([[20, 30, 40], [50, 70, 90]], [[2, 3, 4], [5, 7, 9]])


@pytest.mark.parametrize("together", [True, False], ids=["beside a decision for the same id", "with no decisions"])
@pytest.mark.parametrize("interrupted", [True, False])
def test_an_ending_and_the_next_start_are_both_kept(together, interrupted):
    """ML-Agents' issues 4992 and 5572."""
    ending, requests = [cat(0, 5, 1, ended=True, interrupted=interrupted)], [cat(0, 6, 100), cat(1, 7, 2)]
    scene = started((CAT,), 2, [cat(0), cat(1)], *([ending + requests] if together else [ending, requests]))
    result = step(scene)
    assert (seen(result), result.reward.tolist()) == ([[5], [7]], [[1], [2]])
    assert result.ended.tolist() == [True, False]
    assert result.terminated[:, 0].tolist() == [not interrupted, False]
    assert (seen(scene.view()), scene.view().present.all()) == ([[6], [7]], True)


def test_an_agent_that_ends_early_gets_no_action_and_no_reward_until_its_arena_ends():
    messages = [
        [cat(0), dog(1)],
        [cat(0, 1, 1, ended=True), cat(0, 2), dog(1, 1, 1)],
        [cat(0, 3, 50), dog(1, 2, 1, ended=True)],
    ]
    scene = started((CAT, DOG), 1, *messages)
    early = step(scene, 1)
    assert (early.terminated.tolist(), early.ended.item()) == ([[True, False]], False)
    assert scene.view().present.tolist() == [[False, True]]
    last = step(scene, 1)
    assert scene.engine.received == [{0: 1, 1: 1}, {1: 1}]
    assert (last.reward.tolist(), last.terminated.tolist(), seen(last)) == ([[0, 1]], [[False, True]], [[1, 2]])
    assert last.ended.item()


def test_a_quicker_agent_repeats_its_action_and_its_rewards_add_up():
    scene = started((CAT, DOG), 1, [cat(0), dog(1)], [cat(0, 1, 1)], [], [cat(0, 2, 2), dog(1, 3, 4)])
    with pytest.warns(UserWarning, match="do not all ask for decisions together"):
        result = step(scene, [[2, 1]])
    assert scene.engine.received == [{0: 2, 1: 1}] * 3
    assert (result.reward.tolist(), seen(result)) == ([[3, 4]], [[2, 3]])


def side_by_side(arenas, *scripts, seeds=1, horizon=100, redraws=False):
    """Scene k plays the k-th script."""
    cast, num_envs = cast_of(arenas, CAT), arenas * len(scripts)
    scenes = Scenes(
        cast, seeds, num_envs // seeds, horizon, lambda seed: Arenas(scripts[seed // arenas], cast), redraws=redraws
    )
    restart(scenes, [True] * num_envs)
    return closing(scenes)


def restart(scenes, which, wind=2.0):
    return scenes.reset(np.array(which), np.arange(scenes.num_envs), {"wind": np.full(scenes.num_envs, wind)})


def advance(scenes):
    return scenes.step(np.ones(scenes.num_envs, bool), np.zeros((scenes.num_envs, 1), int))


def test_with_a_horizon_only_first_episodes_count_and_the_last_of_them_cuts_the_others():
    script = Script(
        [cat(0), cat(1)],
        [cat(0, ended=True), cat(1)],
        [cat(0, 4), cat(1)],  # arena 0 spent this step waiting
        [cat(0, 5), cat(1, ended=True)],
        [cat(0, 6), cat(1, 7)],
    )
    rows = []
    with side_by_side(2, script) as scenes:
        for _ in range(3):
            result = advance(scenes)
            start = restart(scenes, result.ended)
            rows.append((result.ended.tolist(), result.counted.tolist(), start.present[0, 0], len(script.resets)))
    assert rows == [
        ([True, False], [True, True], False, 1),
        ([True, False], [False, True], True, 1),
        ([True, True], [False, True], True, 2),
    ]
    assert (result.terminated.tolist(), seen(result)[0], seen(start)) == ([[False], [True]], [5], [[6], [7]])
    assert (script.resets, script.closed) == ([{"wind": 2}] * 2, True)


@pytest.mark.parametrize(
    ("redraws", "ended", "counted"),
    [
        (False, ["x.", "xx", "..", "x.", ".x", "x."], ["x.", "xx", "..", "x.", ".x", "x."]),
        (True, ["x.", "xx", "..", "x.", ".x", "x."], ["x.", ".x", "..", "..", "..", "x."]),
    ],
)
def test_only_new_parameters_need_a_reset_and_the_episodes_that_it_meets_are_not_counted(redraws, ended, counted):
    def marks(flags):
        return "".join(".x"[int(flag)] for flag in flags)

    asking = [cat(0), cat(1)]
    messages = [[cat(k, ended=True) for k in (0, 1) if row[k] == "x"] + asking for row in ended]
    script, rows = Script(asking, *messages[:2], *[asking] * redraws, *messages[2:]), []
    with side_by_side(2, script, horizon=None, redraws=redraws) as scenes:
        for t in range(6):
            result = advance(scenes)
            restart(scenes, result.ended, wind=2.0 + (redraws and t > 0))
            rows.append((marks(result.ended), marks(result.ended & result.counted)))
    assert rows == list(zip(ended, counted, strict=True))
    assert script.resets == [{"wind": 2}, {"wind": 3}][: 1 + redraws]


def test_the_horizon_ends_every_arena_without_terminating_it():
    with side_by_side(2, Script(*[[cat(0), cat(1)]] * 3), horizon=2) as scenes:
        first, last = advance(scenes), advance(scenes)
    assert (first.ended.any(), last.ended.all(), last.counted.all(), last.terminated.any()) == (
        False,
        True,
        True,
        False,
    )


@pytest.mark.parametrize(("seeds", "counted", "ended"), [(1, False, True), (2, True, False)])
def test_one_seeds_scenes_end_together_and_two_seeds_apart(seeds, counted, ended):
    quick = Script([cat(0)], [cat(0, ended=True)], [cat(0, 3)], [cat(0)])
    slow = Script([cat(0)], [cat(0)], [cat(0, ended=True)])
    with side_by_side(1, quick, slow, seeds=seeds) as scenes:
        assert seen(restart(scenes, advance(scenes).ended))[0] == [3]  # left empty, it is reset and not stepped
        last = advance(scenes)
    assert (len(quick.resets), len(slow.resets)) == (2, 1)
    assert (last.counted.tolist(), last.ended.tolist()) == ([counted, True], [ended, True])


def test_a_newcomer_takes_a_vacant_seat_in_its_own_group_or_else_in_an_arena_that_ended():
    def seats_after(teams, first_groups, newcomers):
        first = [cat(k, group=group) for k, group in enumerate(first_groups)]
        endings = [cat(k, ended=True, group=first_groups[k]) for k in (0, 2, 3, 4, 5)]
        scene = started(teams, 3, first, [*endings, cat(1, group=first_groups[1]), *newcomers])
        step(scene)
        return seen(scene.view()), scene.view().present.all(1).tolist()

    second, third = ([[0, 0], [7, 8], [0, 0]], [False, True, False]), ([[0, 0], [0, 0], [7, 8]], [False, False, True])
    assert seats_after((CAT, CAT), [0] * 6, [cat(8, 8), cat(7, 7)]) == second
    assert seats_after((group(CAT, CAT),), [1, 1, 2, 2, 3, 3], [cat(7, 7, group=3), cat(8, 8, group=3)]) == third
    # A scene may make new groups for each episode, of new agents or of the old ones.
    assert seats_after((group(CAT, CAT),), [1, 1, 2, 2, 3, 3], [cat(4, 7, group=9), cat(8, 8, group=9)]) == second


def test_a_member_that_ends_is_away_and_paid_with_its_group_until_it_returns():
    member = {"group": 5}
    messages = [
        [cat(0, **member), cat(1, **member)],
        [cat(0, 0, -1, ended=True, group_reward=1, **member)],
        [cat(1, 0, 20, group_reward=3, **member)],
        [cat(1, group_reward=4, **member), cat(2, 6, **member)],
        [cat(k, ended=True, interrupted=True, group_reward=5, **member) for k in (1, 2)],
    ]
    scene = started((group(CAT, CAT),), 1, *messages)
    frames = [step(scene) for _ in range(3)]
    assert [frame.reward[0].tolist() for frame in frames] == [[2, 23], [4, 4], [5, 5]]
    assert [frame.away[0].tolist() for frame in frames] == [[True, False], [False, False], [False, False]]
    assert [frame.present[0, 0] for frame in frames] == [False, True, False]
    assert not any(frame.terminated.any() for frame in frames)


def test_a_member_that_is_disabled_at_a_reset_keeps_its_seat_empty():
    both, one = [cat(0, 1, group=1), cat(1, 2, group=1)], [cat(1, 3, group=1)]
    scene = started((group(CAT, CAT),), 1, both, one)
    scene.reset({})
    assert (scene.view().present.tolist(), seen(scene.view())) == ([[False, True]], [[0, 3]])
    assert (scene.beginning.tolist(), scene.engine.received) == ([False], [])


def test_groups_with_a_behaviour_in_common_are_of_one_kind_and_late_members_are_counted():
    first = [cat(0, group=1), dog(1, group=2), cat(2, group=3), dog(3, group=3)]
    assert survey(Script(first, *[[]] * 50, [dog(4, group=3)]), {}) == {group(CAT, DOG, DOG): 3}
    assert survey(Script([cat(0, group=1), dog(1, group=2), dog(2)]), {}) == {
        group(CAT): 1,
        group(DOG): 1,
        Team((DOG,)): 1,
    }


def test_a_newcomer_displaces_no_agent_that_starts_again_and_keeps_its_seat_over_a_reset():
    endings, requests = [cat(5, ended=True), cat(6, ended=True)], [cat(1, 1), cat(5, 5), cat(7, 7)]
    scene = started((CAT,), 3, [cat(5), cat(6), cat(7)], endings + requests, requests)
    step(scene)
    assert seen(scene.view()) == [[5], [1], [7]]
    scene.reset({})
    assert seen(scene.view()) == [[5], [1], [7]]


def test_a_scene_that_grows_falls_silent_or_changes_is_an_error():
    with pytest.raises(RunError, match="agent 1 of cat joined with no seat vacant"):
        step(started((CAT,), 1, [cat(0)], [cat(0), cat(1)]))
    with pytest.raises(RunError, match="of cat joined group 1 with no seat vacant"):
        started((group(CAT),), 1, [cat(0, group=1), cat(1, group=1)])
    with pytest.raises(RunError, match="register it again"):
        step(started((group(CAT),), 1, [cat(0, group=1)], [cat(0, ended=True, group=1), cat(1)]))
    with pytest.raises(RunError, match=r"vector_size=1.*began with.*vector_size=9"):
        started((Behaviour("cat", 9, 0, (3,)),), 1, [cat(0)])
    scene = started((CAT,), 1, [cat(0)], [], [])
    scene.engine.timeout = -1
    with pytest.raises(RunError, match="agent 0 of cat neither asked for a decision nor ended"):
        step(scene)
    with pytest.raises(RunError, match="no agent asked for a decision"):
        scene.reset({})


def test_agents_that_first_ask_a_little_later_are_counted_and_waited_for():
    messages = [[], [cat(0)], [dog(1), dog(2)], [cat(0, ended=True), cat(3)]]
    assert survey(Script(*messages), {}) == alone({CAT: 1, DOG: 2})
    emptied = Script([cat(0)], [cat(0, ended=True)])
    assert (survey(emptied, {}), len(emptied.received)) == (alone({CAT: 1}), 1)
    assert started((CAT, DOG, DOG), 1, *messages).view().present.all()


@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=1, max_size=12), st.booleans())
def test_no_reward_or_ending_is_lost_wherever_episodes_end(ends, late):
    """Each arena's rewards count its steps, and each of its observations tells whether it is a last one."""
    messages = [[cat(k) for k in range(4)]]
    for t, row in enumerate(ends, 1):
        endings = [cat(k, -t, t, ended=True) for k in range(3) if row[k]]
        requests = [cat(k, t, 0 if end else t) for k, end in enumerate([*row, False])]
        messages += [endings, requests] if late else [endings + requests]
    scene = started((CAT,), 4, *messages)
    for t, row in enumerate(ends, 1):
        result = step(scene)
        assert (result.reward[:, 0].tolist(), result.ended.tolist()) == ([t] * 4, [*row, False])
        assert (seen(result)[:3], seen(scene.view())) == ([[-t if end else t] for end in row], [[t]] * 4)


def test_a_cast_has_one_agent_of_each_behaviour_per_arena_unless_told():
    assert Cast.of(alone({DOG: 3, CAT: 3}), None) == cast_of(3, CAT, DOG)
    assert Cast.of(alone({DOG: 2, CAT: 4}), 2) == cast_of(2, CAT, CAT, DOG)
    with pytest.raises(
        ConfigError, match=r"arenas must be given, as the scene has 4 of cat, 2 of dog\. These fit: 1, 2"
    ):
        Cast.of(alone({DOG: 2, CAT: 4}), None)
    with pytest.raises(ConfigError, match="arenas cannot be 4"):
        Cast.of(alone({DOG: 2, CAT: 4}), 4)


def test_agents_get_names_that_flags_can_carry():
    behaviours = [Behaviour(name, 1, 1, ()) for name in ("Goal.Keeper?team=0", "Striker?team=0", "Striker?team=1")]
    assert Cast.of(alone(dict.fromkeys(behaviours, 1)), None).layout.agents == (
        "Goal_Keeper_0",
        "Striker_0",
        "Striker_1",
    )


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=4), min_size=1, max_size=3))
def test_branches_and_their_masks_combine_like_nested_loops(forbidden):
    behaviour = Behaviour("a", 1, 0, tuple(map(len, forbidden)))
    combinations = list(itertools.product(*map(range, behaviour.branches)))
    assert behaviour.actions.space == Discrete(len(combinations))
    assert behaviour.actions.taken_apart(np.arange(len(combinations)))[0].tolist() == [
        list(each) for each in combinations
    ]
    legal = [not any(mask[k] for mask, k in zip(forbidden, each, strict=True)) for each in combinations]
    assert behaviour.actions.legal([~np.array(mask) for mask in forbidden]).tolist() == legal


def test_many_branches_are_a_product_unless_they_must_be_one_choice():
    assert Behaviour("a", 1, 2, ()).actions.space == Box(2)
    assert Behaviour("a", 1, 0, (10,) * 5).actions.space == Product((10,) * 5)
    with pytest.raises(ConfigError, match="give 100,000 actions"):
        _ = Behaviour("a", 1, 0, (10,) * 5, joint=True).actions
