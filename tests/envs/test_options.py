"""Which values the games' constructors take, and what becomes of the options that cannot act."""

import numpy as np
import pytest
import torch
import yaml

import lightning_marl as lm
from lightning_marl.cli import main
from lightning_marl.data.collector import Collector
from lightning_marl.envs.cleanup import Cleanup
from lightning_marl.envs.escape_room import AsymmetricEscapeRoom
from lightning_marl.errors import OptionError
from lightning_marl.policies.fixed import scripted

PAYOFFS = [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]


def uniform_play(game):
    policies = [scripted(game, "uniform", seat) for seat in range(game.num_agents)]
    return Collector(game, lambda: policies, [0], 8).collect()


@pytest.mark.parametrize(
    ("kind", "options", "unused"),
    [
        (lm.MatrixGame, {"payoffs": PAYOFFS}, {"name": "rock_paper_scissors"}),
        (lm.MatrixGame, {}, {"view": "shared", "memory": 0}),
        (lm.MatrixGame, {"horizon": 3, "memory": 0}, {"view": "shared"}),
        (lm.DifferentialGame, {"name": "wolf"}, {"num_agents": 3, "s1": 5, "peak": 1, "low_centre": [1]}),
        (AsymmetricEscapeRoom, {"horizon": 1}, {"end_when_solved": False}),
        (Cleanup, {"apple_probability": 0}, {"restoration_threshold": 0.9}),
        (Cleanup, {"apple_probability": 0, "waste_probability": 0}, {"depletion_threshold": 0}),
        (Cleanup, {"depletion_threshold": 0.5}, {"restoration_threshold": 0.4}),
        (Cleanup, {"restoration_threshold": 0.5}, {"depletion_threshold": 0.9}),
    ],
)
def test_an_unused_option_changes_nothing_and_is_refused_if_asked_for(kind, options, unused):
    game = kind(**options, **unused)
    assert unused.keys() <= game.unused_options().keys()
    assert (uniform_play(game) == uniform_play(kind(**options))).all()
    for name, value in unused.items():
        with pytest.raises(OptionError) as refusal:
            lm.make_game(kind, **options, **{name: value})
        assert refusal.value.option == name


def test_typed_payoffs_replace_a_shipped_games_name(tmp_path):
    overrides = {"env.payoffs": PAYOFFS, "trainer.max_steps": 1, "model.num_envs": 2, "evaluation.episodes": 2}
    run = lm.fit("gda", "ipd", overrides=overrides, out=tmp_path / "run")
    assert run.config["env"]["name"] is None
    assert lm.load(run.path).config["env"]["payoffs"] == PAYOFFS
    assert 1 <= run.metrics["eval/reward_per_step/agent_0"].dropna().iloc[-1] <= 4


@pytest.mark.parametrize("convert", [np.array, torch.tensor, tuple])
def test_payoffs_may_be_any_array(convert):
    game = lm.MatrixGame(payoffs=convert(PAYOFFS), horizon=np.int64(3), discount=np.float32(0.5))
    assert (game.horizon, game.discount) == (3, 0.5)
    assert (uniform_play(game) == uniform_play(lm.MatrixGame(payoffs=PAYOFFS, horizon=3))).all()


def test_the_base_class_takes_what_resembles_its_types():
    class Own(lm.Game):
        reset = step = observe = None

    game = Own({"a": 0, "b": 1}.keys(), torch.Size([3]), lm.Discrete(2), np.int64(5), 1, 1)
    assert (game.agents, game.observation_shape, game.horizon, game.discount) == (("a", "b"), (3,), 5, 1)


def test_a_flag_may_list_the_controls_with_bare_commas(capsys):
    assert main(["fit", "gda", "lq", "--env.controls", "1,2", "--print_config"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["env"]["controls"] == [1, 2]
