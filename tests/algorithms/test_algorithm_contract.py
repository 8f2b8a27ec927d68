"""What every algorithm must satisfy. An algorithm joins by having a file in conf/alg."""

import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.api.request import setup_from
from lightning_marl.runtime.launcher import run_ranks
from tests.algorithms.contract import CASES, STEPS, Batches, toy_algorithm, toy_request
from tests.toys import ALGORITHMS, GAMES, StopAt, saved_state, train, without_times

every_case = pytest.mark.parametrize("case", CASES)


def fit(case, callbacks=(), **extra):
    algorithm, game, overrides = toy_request(case, **extra)
    return lm.fit(algorithm, game, overrides=overrides, callbacks=callbacks)


@every_case
def test_the_weights_of_every_seed_and_agent_move(case):
    before, after = toy_algorithm(case, seeds=2), train(toy_algorithm(case, seeds=2), STEPS)
    trained = [name for name, weights in after.named_parameters() if weights.requires_grad]
    assert trained
    for name in trained:
        assert (before.get_parameter(name) != after.get_parameter(name)).any(-1).all(), name
    assert not after.diverged.any()


@every_case
def test_a_stopped_and_resumed_run_equals_the_unbroken_one(case):
    settings = {"seeds": 2, "trainer.precision": 32, "lr.end": 0.001}
    unbroken = fit(case, **settings)
    with pytest.raises(lm.Interrupted) as stop:
        fit(case, [StopAt(3, lambda: signal.raise_signal(signal.SIGTERM))], **settings)
    assert lm.load(stop.value.path).summary["steps"] == 3
    resumed = lm.resume(stop.value.path)
    assert_close(saved_state(resumed), saved_state(unbroken), rtol=0, atol=0)
    pd.testing.assert_frame_equal(without_times(resumed.metrics), without_times(unbroken.metrics), check_exact=True)


@every_case
def test_a_seed_alone_matches_that_seed_in_company(case):
    alone, company = (train(toy_algorithm(case, seed=6), STEPS), train(toy_algorithm(case, seed=5, seeds=3), STEPS))
    assert_close(alone.state_dict(), {k: v[1:2] for k, v in company.state_dict().items()}, rtol=1e-9, atol=1e-9)


@every_case
def test_evaluation_and_logging_do_not_alter_training(case):
    watched = fit(case, **{"evaluation.every": 1, "trainer.log_every_n_steps": 1, "checkpoint.every": 1})
    assert_close(saved_state(watched), dict(train(toy_algorithm(case), 6).state_dict()), rtol=0, atol=0)


@every_case
def test_the_saved_policy_acts_as_the_live_one_did(case):
    class Keep(Batches):
        def on_train_end(self, trainer, module):
            self.game, self.policy = module.game, module.policy(greedy=True)

    live = Keep()
    saved = fit(case, [live], seed=4, seeds=2).policy(seed=5, greedy=True)
    batch = lm.Collector(live.game, lambda: [live.policy], [4, 5], 16).collect()[1]
    for t in range(batch.shape[1]):
        seen = zip(live.game.agents, batch["agents", "observation"][:, t].unbind(1), strict=True)
        actions = saved.act({agent: observation.numpy() for agent, observation in seen})
        assert np.array_equal(np.stack(list(actions.values()), 1), batch["agents", "action"][:, t])


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        assert run_ranks(["-m", "tests.algorithms.contract", str(folder)], 2) == [0, 0]
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(2)]


@every_case
def test_two_processes_collect_different_data_and_end_with_equal_weights(case, two_processes):
    first, second = (rank[case] for rank in two_processes)
    assert first["batches"][0].shape[:2] == (2, 4)
    assert not torch.equal(first["batches"][0]["agents", "action"], second["batches"][0]["agents", "action"])
    assert_close(first["state"], second["state"], rtol=0, atol=0)


@every_case
def test_two_processes_match_one_on_the_pooled_data(case, two_processes):
    first, second = (rank[case] for rank in two_processes)
    single = toy_algorithm(case, seeds=2)
    for halves in zip(first["batches"], second["batches"], strict=True):
        single.iterate(torch.cat(halves, 1))
    assert_close(single.state_dict(), first["state"], rtol=1e-7, atol=1e-9)
    for name, values in single.window.summarise(single.game, single.game.agents, single.processes).items():
        if not name.startswith("time/") and not values.isnan().all():
            assert first["metrics"][name].item() == pytest.approx(values.nanmean().item(), rel=1e-5, abs=1e-7), name


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_pair_trains_with_one_copy_and_with_many(algorithm, game):
    for copies in (1, 3):
        model = train(setup_from(algorithm, game, (), {"model.num_envs": copies}).model, 2)
        assert model.played()[0] >= 2 * copies
        assert not model.diverged.any()
