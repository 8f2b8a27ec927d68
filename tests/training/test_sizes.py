"""Requests that cannot fit are refused with an estimate, before they take the memory or write a file."""

import re
import resource
from pathlib import Path

import pytest
import torch

import lightning_marl as lm
from lightning_marl.functional import capacity
from lightning_marl.networks import layers, sketch
from tests.toys import saved_state, toy_fit

FAMILIES = [
    ("mavpg", "coin"),
    ("ippo", "soccer"),
    ("copg", "lq"),
    ("lio", "escape_room"),
    ("actor_critic", "cleanup"),
    ("iql", "foraging"),
    ("maddpg", "tag"),
    ("lineup", "adversary"),
    ("gr2", "beauty"),
    ("ccf", "max_of_three"),
]
ONE_COPY, NO_EVALUATION = {"model.num_envs": 1}, {"evaluation.episodes": 1}
LONG = {"trainer.max_steps": 400}  # enough to fill a batch


@pytest.fixture
def refusal(monkeypatch, tmp_path):
    """On a machine of 1 GiB, which is also all that a missing refusal can take from the real one."""

    def refuse(algorithm, game, overrides):
        with pytest.raises(lm.ConfigError) as error:
            lm.fit(algorithm, game, overrides={"trainer.accelerator": "cpu", "trainer.max_steps": 1} | overrides)
        assert not list(tmp_path.iterdir())
        return str(error.value)

    monkeypatch.setattr(capacity, "group_limits", lambda: [capacity.GIB])
    limits = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + capacity.GIB, limits[1]))
    yield refuse
    resource.setrlimit(resource.RLIMIT_AS, limits)


def estimate_for(what):
    return re.compile(rf"{what}.* needs about [\d,.]+ GiB, and cpu has 1\.0 GiB\. Lower ")


@pytest.mark.parametrize(("algorithm", "game"), FAMILIES)
def test_too_many_copies_or_too_wide_a_network_in_every_family(algorithm, game, refusal):
    copies = {"model.num_envs": 10**9}
    if algorithm in ("iql", "maddpg", "lineup", "gr2", "ccf"):
        copies["model.buffer_size"] = 10**11
    assert estimate_for("(an iteration|a buffer)").search(refusal(algorithm, game, copies))
    assert estimate_for("the model").search(refusal(algorithm, game, {"model.hidden": [4096] * 4}))


@pytest.mark.parametrize(
    ("algorithm", "game", "overrides", "what"),
    [
        ("lola", "ipd", {"seeds": 4096}, "an iteration"),
        ("lio", "cleanup", {"env.horizon": 10**6}, "an iteration"),
        ("gda", "coin", {"env.grid_size": 64, "model.rollout_steps": None}, "an iteration"),
        ("gda", "coin", {"env.grid_size": 64, "env.num_agents": 32}, "the model"),
        ("iql", "far_corner", {"env.grid_size": 64, "env.num_agents": 32, "seeds": 8}, "the model"),
        ("gda", "coin", ONE_COPY | {"model.policy": "lstm", "model.hidden": [4096]}, "the model"),
        ("gda", "coin", {"model.policy": "conv", "model.conv_filters": 1024, "model.hidden": [4096]}, "the model"),
        ("iql", "spread", {"model.curiosity": "rnd", "model.curiosity_hidden": 4096}, "the model"),
        ("iql", "spread", {"model.curiosity": "count", "seeds": 64}, "the model"),
        ("gda", "coin_two", NO_EVALUATION | {"model.hidden": [2048], "seeds": 8}, "an iteration"),  # on every state
        ("iql", "spread", {"model.buffer_size": 10**7}, "a buffer of 10,000,000 rows"),
        ("iql", "spread", {"model.buffer_size": 10**6}, "saving a buffer of 1,000,000 rows"),
        ("maddpg", "spread", {"model.batch_size": 300_000, "model.buffer_size": 300_000} | LONG, "an iteration"),
        ("masql", "max_of_two", {"model.particles": 1024, "seeds": 64} | LONG, "a round"),
        ("gda", "ipd", ONE_COPY | {"seeds": 4096}, "an evaluation"),
    ],
)
def test_the_estimate_names_what_cannot_fit(algorithm, game, overrides, what, refusal):
    assert estimate_for(what).match(refusal(algorithm, game, overrides))


@pytest.mark.parametrize(
    ("game", "overrides", "message"),
    [
        ("coin", {"seeds": 10**6}, "from 1 to 4,096"),
        ("coin", {"evaluation.episodes": 10**9}, "from 1 to 10,000,000"),
        ("coin", {"model.hidden": [10**6]}, "from 1 to 4,096"),
        ("coin", {"env.grid_size": 64, "model.tabulate": True}, "137,438,953,472 states, and the limit is 20,000"),
        *((game, {"env.grid_size": 10**6}, "env.grid_size must") for game in ("coin", "foraging", "far_corner")),
        *(
            (game, {"env.num_agents": 10**6}, "env.num_agents")
            for game in ("coin", "foraging", "far_corner", "escape_room", "cleanup", "spread", "beauty")
        ),
    ],
)
def test_stated_limits(game, overrides, message, refusal):
    assert message in refusal("gda", game, overrides)


def test_large_weights_are_not_drawn_for_a_request_that_is_refused(refusal, monkeypatch):
    monkeypatch.delattr(layers.Dense, "initial")
    overrides = {"model.hidden": [2048, 2048], "model.num_envs": 10**6, "model.rollout_steps": None}
    assert estimate_for("an iteration").match(refusal("gda", "coin", overrides))


def test_a_request_that_passes_trains_on_drawn_weights(monkeypatch):
    usual = toy_fit(overrides={"model.policy": "mlp", "trainer.max_steps": 1})
    monkeypatch.setattr(sketch, "LARGE", 0)
    sketched = toy_fit(overrides={"model.policy": "mlp", "trainer.max_steps": 1})
    torch.testing.assert_close(saved_state(sketched), saved_state(usual), rtol=0, atol=0)
