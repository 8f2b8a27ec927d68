"""Scenes whose controllers run groups of agents, and which a reset does not restart."""

import pytest
import torch

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.data.collector import Collector
from lightning_marl.policies.fixed import UNIFORM, scripted
from tests.adapters.unity.builds import Build
from tests.adapters.unity.test_game import PRIZES, REPLAY, SETTINGS, editor, fit, training_records
from tests.toys import Batches

pytestmark = pytest.mark.system


@pytest.fixture(autouse=True)
def _fresh_consent():
    with imports.consent_scope():
        yield


def random_batches(build, count, steps=None, **options):
    game = lm.make_game("unity", task=str(build.path), timeout=120, **options)
    with game.kept_open():
        players = [scripted(game, UNIFORM, seat) for seat in range(game.num_agents)]
        collector = Collector(game, lambda: players, [0], game.default_num_envs, steps)
        return game, [collector.collect()[0] for _ in range(count)]


def test_eight_fields_of_two_against_two_are_seated_by_their_groups(tmp_path):
    game, (batch,) = random_batches(Build(tmp_path, field="soccer", arenas=8, lengths=[2, 3, 5]), 1, 12)
    assert (game.default_num_envs, game.agents) == (8, ("Soccer_0", "Soccer_1", "Soccer_2", "Soccer_3"))
    fields = batch["agents", "observation"][..., 0].flatten(1)
    assert (fields == fields[:, :1]).all()
    assert sorted(fields[:, 0].tolist()) == list(range(8))
    ends = batch["next", "done"][..., 0]
    returns, lengths = batch["next", "agents", "episode_reward"][ends][..., 0], batch["next", "step_count"][ends]
    assert torch.equal(returns, lengths * torch.tensor([1.0, 1, -1, -1]))
    assert torch.equal(batch["next", "counted"], batch["next", "done"])


@pytest.mark.parametrize(("horizon", "lengths"), [(None, [2, 3, 7]), (100, [2, 3, 7]), (4, [2, 3, 4])])
def test_every_batch_of_whole_episodes_begins_where_they_do(tmp_path, horizon, lengths):
    build = Build(tmp_path, field="soccer", arenas=3, lengths=[2, 3, 7])
    for batch in random_batches(build, 4, horizon=horizon)[1]:
        played, (fields, ages) = batch["collector", "mask"], batch["agents", "observation"][:, :, 0].unbind(-1)
        assert played.sum(1).tolist() == [lengths[int(field)] for field in fields[:, 0]]
        assert torch.equal(ages * played, torch.arange(lengths[-1]) * played)
        assert torch.equal(batch["agents", "mask"].all(-1), played)
        assert batch["next", "counted"].sum((1, 2)).tolist() == [1] * 3
        won = [length * (length != 4) for length in played.sum(1).tolist()]
        assert batch["next", "agents", "episode_reward"][:, -1, 0, 0].tolist() == won
    assert len(build.values("reset")[-1]) == 1


def test_a_horizon_cannot_restart_a_group_that_never_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_marl.adapters.external.ENDLESS_STEPS", 10)
    with pytest.raises(lm.RunError, match=r"env\.horizon.*GroupEpisodeInterrupted"):
        random_batches(Build(tmp_path, field="soccer", lengths=[1000]), 2, horizon=3)


@pytest.mark.parametrize("algorithm", ["iql", "pg"])
def test_logged_episodes_are_whole_and_were_played_under_the_logged_parameters(tmp_path, algorithm):
    """One collects segments, and the other whole episodes. Blue wins the prize for each step of an episode."""
    build, batches = Build(tmp_path, field="soccer", lengths=[3, 5]), Batches()
    sizes = REPLAY | {"model.rollout_steps": 10} if algorithm == "iql" else {}
    run = fit(build, algorithm, sizes | {"sampler": PRIZES | {"resampling-interval": 1}}, callbacks=[batches])
    assert set(run.metrics["eval/episode_length"].dropna()) == {4}
    following = torch.cat([batch["next"].flatten() for batch in batches.batches])
    counted = following[following["counted"][:, 0]]
    lengths, prizes = counted["step_count"][:, 0], counted["events", "tuned/prize"]
    assert (set(lengths.tolist()), len(set(prizes.tolist())) > 3) == ({3, 5}, True)
    torch.testing.assert_close(counted["agents", "episode_reward"][:, 0, 0], lengths * prizes)


def test_the_editor_counts_no_episode_that_the_survey_or_an_evaluation_began(tmp_path):
    build = Build(tmp_path, field="soccer", lengths=[9, 9])
    with editor(build) as port:
        overrides = SETTINGS | REPLAY | {"env.port": port, "model.rollout_steps": 11, "evaluation.episodes": 2}
        run = lm.fit("iql", "unity", overrides=overrides)
    assert set(run.metrics["eval/episode_length"].dropna()) == set(run.metrics["train/episode_length"].dropna()) == {9}


def test_seats_start_absent_and_a_groups_later_reward_counts_for_its_dead(tmp_path):
    game, batches = random_batches(Build(tmp_path, field="dungeon", arenas=8, lengths=[3]), 3)
    assert (game.default_num_envs, game.agents) == (8, ("Keeper_0", "Latecomer_0", "Scout_0"))
    batch = torch.cat(batches)
    acts, died = batch["agents", "mask"], (batch["agents", "action"][..., 2] == 1).any(1)
    assert acts[..., :2].tolist() == [[[True, False], [True, True], [True, True]]] * 24
    assert 0 < (~acts[:, 1, 2]).sum() < died.sum() < 24
    fields = batch["agents", "observation"][..., 0]
    assert torch.equal(fields * acts, fields[:, :1, :1] * acts)
    returns = batch["next", "agents", "episode_reward"][:, -1, :, 0]
    assert torch.equal(returns, died[:, None] * torch.tensor([1, 1, 0.75]))
    assert batch["next", "agents", "terminated"][:, :, 2, 0].tolist() == [[False, False, True]] * 24


@pytest.mark.parametrize(("algorithm", "steps"), [("ippo", 30), ("iql", 30)])
def test_an_agent_learns_to_give_its_life_for_its_group(tmp_path, algorithm, steps):
    """Uniform play earns the Scout 0.56, and a Scout that is not paid after its death learns to earn 0."""
    build = Build(tmp_path, field="dungeon", arenas=16, lengths=[2])
    overrides = {"trainer.max_steps": steps, "model.rollout_steps": 8, "evaluation.every": 0}
    run = fit(build, algorithm, overrides, seed=100)
    assert run.evaluate(128)["eval/return/Scout_0"][0] > 0.7
    assert sum("reset" in record for record in training_records(build)) == 1


def test_groups_that_share_no_arena_are_not_trained_as_if_they_did(tmp_path):
    with pytest.raises(lm.RunError, match=r"env\.arenas"):
        random_batches(Build(tmp_path, field="soccer", lengths=[2, 5]), 1, arenas=1)
