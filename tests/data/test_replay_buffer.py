import io
from types import SimpleNamespace

import pytest
import torch
from scipy import stats
from tensordict import TensorDict

import lightning_marl as lm
from lightning_marl.data.replay_buffer import REWARD, ReplayBuffer
from lightning_marl.functional.streams import Stream
from tests.algorithms.replay_parts import SMALL, Wage, advance, learner, small_fit
from tests.toys import plain_trainer


class Counter(Wage):
    """Step t pays t."""

    def step(self, state, action, noise):
        return lm.Outcome({"one": state["one"] + 1}, self.observe(state)[..., 0], state["one"] < 0)


def drawn(model):
    """The step numbers of 2,000 sampled rows."""
    return model.buffer.sample(model.stream("test"), 2000)[REWARD][0, :, 0, 0, 0].long()


@pytest.mark.parametrize("capacity", [5, 10, 12, 1000])
def test_the_ring_holds_the_newest_rows_and_samples_them_uniformly(capacity):
    model = learner(lm.IQL, Counter(horizon=99), num_envs=1, batch_size=5, buffer_size=capacity)
    for newest in range(5, 30, 5):
        advance(model)
        steps, counts = drawn(model).unique(return_counts=True)
        assert steps.tolist() == list(range(1, newest + 1))[-capacity:]
        assert stats.chisquare(counts.numpy()).pvalue > 1e-3


def test_the_largest_noise_picks_the_last_filled_row():
    model = learner(lm.IQL, Counter(horizon=99), num_envs=1).float()
    advance(model)
    extremes = SimpleNamespace(uniform=lambda count: torch.tensor([[0, 1 - 2**-24]]))
    assert model.buffer.sample(extremes, 2)[REWARD][0, :, 0, 0, 0].tolist() == [1, 5]


def step_count(env, time):
    """Episodes have seven steps, and begin at other times in each environment."""
    return (time + 2 * env) % 7


def labelled(start, stop):
    """A batch of two seeds and three environments. An observation is its seed, environment and time."""
    seed, env, time = torch.meshgrid(torch.arange(2), torch.arange(3), torch.arange(start, stop), indexing="ij")
    batch = TensorDict({"step_count": step_count(env, time)[..., None]}, seed.shape)
    batch["agents", "observation"] = torch.stack([seed, env, time], -1)[..., None, :]
    return batch.set(("next", "terminated"), time[..., None] < 0)


@pytest.mark.parametrize("capacity", [15, 40, 1000])
@pytest.mark.parametrize("length", [2, 5])
def test_a_sequence_is_of_consecutive_held_steps_of_one_environment_and_starts_with_its_episode(capacity, length):
    buffer, stream = ReplayBuffer(capacity), Stream([0, 1], "test")
    for stop in range(5, 30, 5):
        buffer.add(labelled(stop - 5, stop), torch.zeros(2, 3, 5, 1), sequences=True)
        held = [(env, time) for time in range(stop) for env in range(3)][-capacity:]
        starts = []  # A later part of an episode starts at a multiple of the length. The buffer's ends move a start.
        for env, time in held:
            oldest = min(t for e, t in held if e == env)
            starts.append((env, min(max(time - step_count(env, time) % length, oldest), stop - length)))
        sampled, newest = (
            each["agents", "observation"][..., 0, :].tolist()
            for each in (buffer.sample(stream, 1000, length), buffer.newest(len(held), length))
        )
        for seed in range(2):
            expected = [[[seed, env, start + t] for t in range(length)] for env, start in starts]
            assert newest[seed] == expected
            assert set(map(str, sampled[seed])) == set(map(str, expected))
        assert buffer.stored_steps == len(held) // 3


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"policy": "mlp"}, [(20, 1), (20, 1)]),
        ({}, [(4, 5), (2, 8)]),
        ({"sequence_length": 4}, [(5, 4), (5, 4)]),
        ({"batch_size": 6}, [(2, 3), (2, 3)]),
    ],
)
def test_sequences_are_no_longer_than_an_episode_or_what_is_held_and_there_is_one_for_each_agent(options, shapes):
    model = learner(lm.IQL, Wage(horizon=8), **{"policy": "gru", "batch_size": 20, "updates_per_step": 1} | options)
    advance(model, 2)
    assert [(steps.reward.shape[2] // steps.length, steps.length) for steps, _ in model.rounds] == shapes


def test_a_restored_ring_goes_on_overwriting_its_oldest_rows():
    first, second = (learner(lm.IQL, Counter(horizon=99), num_envs=1, buffer_size=12) for _ in range(2))
    advance(first, 3)
    torch.save(first.process_state(), file := io.BytesIO())
    second.load_process_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    second.update(first.collector.collect())
    assert drawn(second).unique().tolist() == list(range(9, 21))


def test_only_filled_rows_are_checkpointed(tmp_path):
    def size(steps, capacity):
        trainer = plain_trainer(steps)
        trainer.fit(lm.IQL(lm.make_game("spread"), **SMALL, seeds=2, buffer_size=capacity))
        trainer.save_checkpoint("a.ckpt")
        return (tmp_path / "a.ckpt").stat().st_size

    # A row: 3 agents × (two observations of 18 and a reward in float32, an action in int64) and a flag.
    small = size(1, 20)
    assert size(1, 100_000) == pytest.approx(small, abs=256)
    assert size(3, 100_000) - small == pytest.approx(2 * 40 * (3 * (4 * 37 + 8) + 1), abs=256)


def test_a_buffer_that_cannot_fit_is_refused_at_start_with_its_size(tmp_path):
    # 16,000,000 × at least 456 bytes × 1,000 seeds = 6,795 GiB.
    with pytest.raises(lm.ConfigError, match=r"at least 6,79\d\.\d GiB.*Lower .*buffer_size"):
        small_fit(overrides={"model.buffer_size": 16_000_000}, seeds=1000)
    assert not (tmp_path / "runs").exists()


def test_one_hot_observations_are_stored_as_indices_until_one_is_not():
    game = lm.make_game("pricing", prices=5)
    players = [lm.scripted(game, "uniform", seat) for seat in range(2)]
    collector, buffer, key = (
        lm.Collector(game, lambda: players, [0, 1], 1, 4),
        ReplayBuffer(6),
        ("agents", "observation"),
    )
    first, second = collector.collect(), collector.collect()
    buffer.add(first, first["next", "agents", "reward"][..., 0])
    assert buffer.state_dict()["rows"]["agents"]["observation"].shape == (4, 2, 2)
    buffer.load_state_dict(buffer.state_dict(), torch.device("cpu"))
    assert torch.equal(buffer.newest(4)[key][:, :, 0], first[key][:, 0])

    second[key][1, 0, 2, 1] = 0
    buffer.add(second, second["next", "agents", "reward"][..., 0])
    assert torch.equal(buffer.newest(6)[key][:, :, 0], torch.cat([first[key][:, 0, 2:], second[key][:, 0]], 1))
