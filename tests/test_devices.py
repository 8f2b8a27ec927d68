"""Whole runs on a GPU."""

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from tests.algorithms.contract import CASES, toy_request
from tests.toys import GAMES, SMALL_COIN, Batches, saved_state, toy_fit

pytestmark = [pytest.mark.system, pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
ON_GPU = {"trainer.accelerator": "cuda", "trainer.deterministic": True}


@pytest.mark.parametrize("case", CASES)
def test_every_algorithm_trains_and_resumes_there(case):
    algorithm, game, overrides = toy_request(case)
    seen, settings = Batches(), overrides | ON_GPU | {"trainer.precision": 32, "trainer.max_steps": 2, "seeds": 2}
    run = lm.fit(algorithm, game, overrides=settings)
    run = lm.resume(run.path, overrides={"trainer.max_steps": 3}, callbacks=[seen])
    assert [batch["agents", "action"].is_cuda for batch in seen.batches] == [True]
    assert [seed["status"] for seed in run.summary["seeds"]] == ["finished"] * 2


@pytest.mark.parametrize("game", GAMES)
def test_every_game_is_played_and_judged_there(game):
    seen = Batches()
    short = {"trainer.max_steps": 1, "model.num_envs": 4, "model.rollout_steps": 3, "evaluation.episodes": 2}
    run = toy_fit("ippo", game, ON_GPU | short, callbacks=[seen])
    assert seen.batches[0]["next", "agents", "reward"].is_cuda
    assert run.metrics["eval/team_return"].notna().all()


def test_a_resumed_run_equals_the_unbroken_one_there():
    settings = ON_GPU | SMALL_COIN | {"model.rollout_steps": 4}
    half = toy_fit("lola", "coin", settings | {"trainer.max_steps": 3})
    resumed = lm.resume(half.path, overrides={"trainer.max_steps": 6})
    assert_close(saved_state(resumed), saved_state(toy_fit("lola", "coin", settings)), rtol=0, atol=0)


def test_fixed_seats_weights_and_figures_work_there():
    first = toy_fit("gda", "coin", ON_GPU | SMALL_COIN | {"env.num_agents": 3, "recording.plots": True})
    assert list((first.path / "plots").iterdir())
    seats = {"env.num_agents": 3, "opponents.agent_0": str(first.path), "opponents.agent_2": "greedy"}
    assert toy_fit("iql", "coin", ON_GPU | SMALL_COIN | seats).summary["status"] == "finished"
    warm = toy_fit("gda", "coin", ON_GPU | SMALL_COIN | {"env.num_agents": 3}, weights=first.path)
    assert warm.evaluate(4)["eval/team_return"].notna().all()
