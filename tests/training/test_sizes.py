"""Requests that cannot fit are refused before they take the memory or write a file."""

import resource
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl.functional import capacity
from lightning_marl.networks import architectures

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
ONE_ENV = {"model.num_envs": 1}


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


@pytest.mark.parametrize(("algorithm", "game"), FAMILIES)
def test_too_many_environments_or_too_large_a_network_in_every_family(algorithm, game, refusal):
    if algorithm in ("iql", "maddpg", "lineup", "gr2", "ccf"):
        assert "model.buffer_size" in refusal(algorithm, game, {"model.buffer_size": 10**7, "seeds": 16})
    else:
        assert "model.num_envs" in refusal(algorithm, game, {"model.num_envs": 10**9})
    assert "hidden" in refusal(algorithm, game, {"model.hidden": [4096] * 4})


@pytest.mark.parametrize(
    ("algorithm", "game", "overrides", "part"),
    [
        ("lola", "ipd", {"seeds": 4096}, "a batch"),
        ("lio", "cleanup", {"env.horizon": 10**6}, "a batch"),
        ("gda", "coin", {"env.grid_size": 64, "model.rollout_steps": None}, "a batch"),
        ("gda", "coin", {"env.grid_size": 64, "env.num_agents": 32}, "the networks"),
        ("iql", "far_corner", {"env.grid_size": 64, "env.num_agents": 32, "seeds": 8}, "the replay buffer"),
        ("gda", "coin", ONE_ENV | {"model.policy": "lstm", "model.hidden": [4096]}, "the networks"),
        ("gda", "coin", {"model.policy": "conv", "model.conv_filters": 1024, "model.hidden": [4096]}, "the networks"),
        ("iql", "spread", {"model.curiosity": "rnd", "model.curiosity_hidden": 4096}, "the networks"),
        ("iql", "spread", {"model.curiosity": "count", "seeds": 64}, "the count tables"),
        ("iql", "spread", {"model.buffer_size": 10**7}, "the replay buffer"),
    ],
)
def test_the_refusal_names_the_largest_part(algorithm, game, overrides, part, refusal):
    assert part in refusal(algorithm, game, overrides)


@pytest.mark.parametrize(
    ("game", "overrides", "words"),
    [
        ("coin", {"seeds": 10**6}, "seeds"),
        ("coin", {"evaluation.episodes": 10**9}, "evaluation.episodes"),
        ("coin", {"model.hidden": [10**6]}, "model.hidden"),
        ("coin", {"env.grid_size": 64, "model.tabulate": True}, "137,438,953,472 states"),
        *((game, {"env.grid_size": 10**6}, "env.grid_size") for game in ("coin", "foraging", "far_corner")),
        *(
            (game, {"env.num_agents": 10**6}, "env.num_agents")
            for game in ("coin", "foraging", "far_corner", "escape_room", "cleanup", "spread", "beauty")
        ),
    ],
)
def test_stated_limits(game, overrides, words, refusal):
    assert words in refusal("gda", game, overrides)


def test_weights_that_cannot_fit_are_not_drawn(refusal, monkeypatch):
    monkeypatch.setattr(architectures, "like_linear", None)
    assert "model.hidden" in refusal("gda", "coin", {"model.hidden": [4096] * 4})
