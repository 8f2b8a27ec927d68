import io

import pytest
import torch
from scipy import stats

import lightning_marl as lm
from tests.algorithms.replay_parts import SMALL, Wage, advance, learner, small_fit
from tests.toys import plain_trainer


class Counter(Wage):
    """Step t pays t."""

    def step(self, state, action, noise):
        return lm.Outcome({"one": state["one"] + 1}, self.observe(state)[..., 0], state["one"] < 0)


def drawn(model):
    """The step numbers of 2,000 or more sampled rows."""
    stream = model.stream("test")
    return torch.cat([model.draw(stream)[0].reward[0, 0] for _ in range(2000 // model.batch_size + 1)]).long()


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
    assert model.buffer.sample(torch.tensor([[0, 1 - 2**-24]])).reward[0, 0].tolist() == [1, 5]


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

    # A row: 3 agents × (two observations of 18, 5 actions, a reward) and a flag, in float32.
    small = size(1, 20)
    assert size(1, 100_000) == pytest.approx(small, abs=256)
    assert size(3, 100_000) - small == pytest.approx(2 * 40 * 4 * (3 * 42 + 1), abs=256)


def test_a_buffer_that_cannot_fit_is_refused_at_start_with_its_size(tmp_path):
    # 16,000,000 × 508 bytes × 1,000 seeds = 7,570 GiB.
    with pytest.raises(lm.ConfigError, match=r"at least 7,5[67]\d\.\d GiB.*Lower .*buffer_size"):
        small_fit(overrides={"model.buffer_size": 16_000_000}, seeds=1000)
    assert not (tmp_path / "runs").exists()
