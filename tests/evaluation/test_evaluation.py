"""Sampled evaluation: its sums, its memory and its progress."""

import time

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.data.collector import Collector
from lightning_marl.data.tabulation import decide_tabulation
from lightning_marl.evaluation import metrics as evaluation
from lightning_marl.evaluation.metrics import metrics_by_episode, sampled_metrics
from lightning_marl.policies.policy import Seating
from tests.toys import Corridor, Uniform, toy_fit

DILEMMA = torch.tensor([[[-1, -3], [0, -2]], [[-1, 0], [-3, -2]]])


class Counted(Corridor):
    """Notes how many copies each step plays."""

    def __init__(self, horizon):
        super().__init__(horizon)
        self.widths = []

    def step(self, state, action, noise):
        self.widths.append(action.shape[1])
        return super().step(state, torch.zeros_like(action), noise)


def uniform(game):
    return [lm.scripted(game, "uniform", seat) for seat in range(game.num_agents)]


def test_long_episodes_are_played_side_by_side():
    game = Counted(horizon=400)
    assert sampled_metrics(game, [Uniform(game)], [0], 1024)["eval/episode_length"] == 400
    assert game.widths == [1024] * 400


@pytest.mark.parametrize("game", ["coin", "escape_room"])
def test_the_sums_of_pieces_are_those_of_the_whole_batch(game, monkeypatch):
    game = lm.make_game(game, horizon=23)
    policies = [Uniform(game)]
    batch = Collector(game, lambda: policies, [5, 6], 40, key=("evaluate", 0)).collect()
    monkeypatch.setattr(evaluation, "MAX_PIECE_STEPS", 3)
    found = metrics_by_episode(game, policies, [5, 6], 40)
    assert_close(found["eval/return/agent_1"], batch["next", "agents", "reward"][..., 1, 0].sum(2).double())
    assert_close(found["eval/episode_length"], batch["collector", "mask"].sum(2).double())


def test_a_seed_plays_alike_in_any_company():
    game = lm.make_game("ipd")
    alone, together = (sampled_metrics(game, uniform(game), seeds, 64) for seeds in ([7], range(200)))
    assert_close(alone, {name: values[7:8] for name, values in together.items()}, rtol=1e-12, atol=0)


def test_an_evaluations_memory_does_not_grow_with_its_steps():
    game = lm.make_game("ipd")
    policies = uniform(game)
    with torch.profiler.profile(profile_memory=True) as profile:
        sampled_metrics(game, policies, range(50), 1024)
    # All 50 steps of one 64-bit column for each of two agents would take 39 MiB.
    assert max(event.cpu_memory_usage for event in profile.events()) < 2**23


@pytest.mark.parametrize("model", [{}, {"model.rollout_steps": 7, "model.reduction": "steps"}])
def test_a_constant_added_to_all_payoffs_leaves_the_deviation_of_returns_unchanged(model):
    changes = {"env.horizon": 50, "model.lr": 0.0, "trainer.max_steps": 8, "evaluation.episodes": 64} | model
    plain, raised = (
        toy_fit("gda", "matrix", changes | {"env.payoffs": (DILEMMA + shift).tolist()}).metrics.filter(like="_std/")
        for shift in (0, 10_000)
    )
    assert plain.max().min() > 4
    assert raised.to_numpy() == pytest.approx(plain.to_numpy(), rel=1e-4, nan_ok=True)


def test_the_deviation_is_that_of_the_episodes_at_any_size_and_over_several_batches(monkeypatch):
    monkeypatch.setattr(evaluation, "NUMBERS_PER_STEP", 2**11, raising=False)
    game = lm.make_game("matrix", payoffs=(DILEMMA + 10**7).tolist(), horizon=200)
    returns = metrics_by_episode(game, uniform(game), [0], 40)["eval/return/agent_0"].double()
    found = sampled_metrics(game, uniform(game), [0], 40)["eval/return_std/agent_0"].item()
    assert found == pytest.approx(returns.std(correction=0).item(), rel=1e-7)
    assert found == pytest.approx((1.25 * 200) ** 0.5, rel=0.3)


def test_a_long_evaluation_says_how_far_it_is(monkeypatch, capsys):
    printed = []

    class Waiting(Corridor):
        """Its last step lasts until a line has said that the others were played."""

        def step(self, state, action, noise):
            self.steps = getattr(self, "steps", 0) + 1
            for _ in range(500 * (self.steps == self.horizon)):
                printed.append(capsys.readouterr().err)
                if "100 steps of at most 101" in "".join(printed):
                    break
                time.sleep(0.01)
            return super().step(state, torch.zeros_like(action), noise)

    for name in ("SECONDS_BEFORE_FIRST_LINE", "SECONDS_BETWEEN_LINES"):
        monkeypatch.setattr(f"lightning_marl.evaluation.progress.{name}", 0.01)
    game = Waiting(horizon=101)
    sampled_metrics(game, [Uniform(game)], [0], 2)
    assert "100 steps of at most 101" in "".join(printed)


def test_a_costly_table_is_made_only_on_request():
    crowded = lm.make_game("escape_room", num_agents=7)
    seating = Seating(uniform(crowded), 7)
    assert not decide_tabulation(None, crowded, seating, samples=10**4)
    assert decide_tabulation(True, crowded, seating, samples=1)
    sampled_metrics(crowded, uniform(crowded), [0], 1024)
    assert "_table" not in vars(crowded)
    run = toy_fit("ippo", "escape_room", {"env.num_agents": 6, "evaluation.exact": True, "trainer.max_steps": 1})
    assert "exact/nash_conv" in run.summary["headline"]
