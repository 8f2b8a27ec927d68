"""What every algorithm must satisfy. An algorithm joins by having a file in conf/alg."""

import shutil
import signal
from functools import lru_cache
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.envs.table import state_table, why_no_table
from lightning_marl.training.launcher import run_ranks
from tests.algorithms.contract import CASES, STEPS, toy_algorithm, toy_request
from tests.algorithms.tape import replaying
from tests.toys import StopAt, algorithm_class, saved_state, train, train_and_log, without_times

# With this scope, all tests of a case run in a row, so they can share what `trained` holds.
every_case = pytest.mark.parametrize("case", CASES, scope="module")
ALONE, COMPANY = {"seed": 6}, {"seed": 5, "seeds": 3}


@lru_cache(2)
def trained(case, **seeds):
    """After the bare loop. Tests only read it."""
    return train(toy_algorithm(case, **seeds), STEPS)


def fit(case, callbacks=(), **extra):
    algorithm, game, overrides = toy_request(case)
    return lm.fit(algorithm, game, overrides=overrides | extra, callbacks=callbacks)


@every_case
def test_the_weights_of_every_seed_and_agent_move(case):
    before, after = toy_algorithm(case, **COMPANY), trained(case, **COMPANY)
    moving = [name for name, weights in after.named_parameters() if weights.requires_grad or name.startswith("target_")]
    assert moving
    for name in moving:
        moved = (before.get_parameter(name) != after.get_parameter(name)).any(-1)
        assert (moved[:, :1] if name.startswith("seat_0.gifts") else moved).all(), name  # Its recipient gives nothing.
    assert not after.diverged.any()


@every_case
def test_a_stopped_and_resumed_run_equals_the_unbroken_one(case):
    settings = {"seeds": 2, "trainer.precision": 32}
    if "lr" in algorithm_class(CASES[case][0]).schedulable:
        settings["lr.end"] = 0.0001
    unbroken = fit(case, **settings)
    with pytest.raises(lm.Interrupted) as stop:
        fit(case, [StopAt(3, lambda: signal.raise_signal(signal.SIGTERM))], **settings)
    assert lm.load(stop.value.path).summary["steps"] == 3
    resumed = lm.resume(stop.value.path)
    assert_close(saved_state(resumed), saved_state(unbroken), rtol=0, atol=0)
    pd.testing.assert_frame_equal(without_times(resumed.metrics), without_times(unbroken.metrics), check_exact=True)


@every_case
def test_a_seed_alone_matches_that_seed_in_company(case):
    alone, company = trained(case, **ALONE), trained(case, **COMPANY)
    assert_close(alone.state_dict(), {k: v[1:2] for k, v in company.state_dict().items()}, rtol=1e-9, atol=1e-9)


@every_case
def test_every_tensor_is_made_on_the_models_device(case):
    """On a GPU, the default device is not the model's. Here the model is on the CPU, and the default is meta."""
    displaced = toy_algorithm(case, **COMPANY)
    if why_no_table(displaced.game) is None:
        state_table(displaced.game)  # a module may be built elsewhere and then moved, but not out of meta
    with torch.device("meta"):
        train(displaced, STEPS)
    assert_close(displaced.state_dict(), trained(case, **COMPANY).state_dict(), rtol=0, atol=0)


@every_case
def test_evaluation_and_logging_do_not_alter_training(case):
    # The bare loop has no callbacks, so it has no schedules either.
    constant = {f"{name.partition('/')[0]}.end": None for name in trained(case, **ALONE).schedulable}
    often = {"evaluation.every": 1, "trainer.log_every_n_steps": 1, "checkpoint.every": 2, "trainer.max_steps": STEPS}
    watched = fit(case, **constant | often | ALONE)
    assert_close(saved_state(watched), dict(trained(case, **ALONE).state_dict()), rtol=0, atol=0)


@every_case
def test_the_saved_policy_acts_as_the_live_one_did(case):
    class Keep(lightning.Callback):
        def on_train_end(self, trainer, module):
            self.game, self.policy = module.game, module.policy(greedy=True)

    live, brief = Keep(), {"evaluation.every": 0, "evaluation.exact": False}
    saved = fit(case, [live], seed=4, seeds=2, **brief).policy(seed=5, greedy=True)
    batch = lm.Collector(live.game, lambda: [live.policy], [4, 5], 16).collect()[1]
    agents = list(zip(live.game.agents, live.game.observation_shapes, live.game.action_spaces, strict=True))
    for whole in batch.unbind(1):
        step, reward, playing = whole["agents"], whole["next", "agents", "reward"], whole["collector", "mask"].numpy()
        seen, masks, expected = {}, {}, {}
        for seat, (agent, shape, space) in enumerate(agents):
            seen[agent] = step["observation"][:, seat, *map(slice, shape)].numpy()
            if "action_mask" in step:
                masks[agent] = step["action_mask"][:, seat, : space.size].numpy()
            action = step["action"][:, seat]
            expected[agent] = action if live.game.discrete else space.to_units(action[:, : space.size])
        for agent, action in saved.act(seen, masks).items():
            np.testing.assert_allclose(action[playing], expected[agent][playing], rtol=0, atol=1e-12)
        saved.reward(dict(zip(live.game.agents, reward[..., 0].T.numpy(), strict=True)))


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    """Gives each rank's result for a case."""
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        assert run_ranks(["-m", "tests.algorithms.contract", str(folder)], 2) == [0, 0]
    yield lambda case: [torch.load(folder / f"{case}-{rank}.pt", weights_only=False) for rank in range(2)]
    shutil.rmtree(folder)  # count tables are large


@pytest.mark.system
@every_case
def test_two_processes_collect_different_data_and_end_with_equal_weights(case, two_processes):
    first, second = two_processes(case)
    ours, theirs = first["tape"]["batches"][0], second["tape"]["batches"][0]
    assert ours.shape[:2] == theirs.shape[:2] == (2, 4)
    assert not torch.equal(ours["agents", "action"], theirs["agents", "action"])
    for ours, theirs in zip(first["tape"]["masks"], second["tape"]["masks"], strict=True):
        assert not torch.equal(ours, theirs)
    assert_close(first["state"], second["state"], rtol=0, atol=0)


@pytest.mark.system
@every_case
def test_two_processes_match_one_on_the_pooled_data(case, two_processes):
    first, second = two_processes(case)
    single = toy_algorithm(case, seeds=2)
    with replaying([first["tape"], second["tape"]]):
        logged = train_and_log(single, STEPS)
    assert_close(single.state_dict(), first["state"], rtol=1e-7, atol=1e-9)
    for name, values in logged.items():
        if not name.startswith("time/") and not values.isnan().all():
            assert first["metrics"][name].item() == pytest.approx(values.nanmean().item(), rel=1e-5, abs=1e-7), name


@pytest.mark.system
def test_the_pooled_cases_include_batches_of_unequal_length(two_processes):
    ours, theirs = ([b.shape[2] for b in rank["tape"]["batches"]] for rank in two_processes("lio_adaptive_uneven"))
    assert ours != theirs
