import pytest
import torch

import lightning_marl as lm
from lightning_marl.cli import main
from lightning_marl.evaluation.metrics import exact_metrics
from tests.toys import GAMES, Fixed, Uniform, toy_fit


def rewards(game):
    batch = lm.Collector(game, lambda: [Uniform(game)], [0], 4, rollout_steps=5).collect()
    return batch["next", "agents", "reward"][..., 0]


@pytest.mark.parametrize("name", GAMES)
def test_every_game_can_pay_each_agent_the_sum(name):
    own, pooled = rewards(lm.make_game(name)), rewards(lm.make_game(name, global_reward=True))
    torch.testing.assert_close(pooled, own.sum(-1, keepdim=True).expand_as(own))


def test_exact_values_are_those_of_the_sum():
    game = lm.make_game("matrix", global_reward=True)
    cooperate = Fixed([0, 1], lambda observation: observation * torch.tensor([1.0, 0.0]))
    found = exact_metrics(game, [cooperate], 1)
    assert (found["exact/value/agent_0"].item(), found["exact/nash_conv"].item()) == pytest.approx((-2, 0))


def test_a_run_keeps_it_and_an_evaluation_can_undo_it():
    run = toy_fit("gda", "pennies", {"env.global_reward": True})
    assert run.evaluate(64)["eval/return_std/agent_0"].item() == 0
    assert run.evaluate(64, overrides={"env.global_reward": False})["eval/return_std/agent_0"].item() > 0.5


def test_help_lists_it(capsys):
    assert main(["fit", "gda", "pennies", "--help"]) == 0
    assert "--env.global_reward" in capsys.readouterr().out


def test_it_is_a_flag():
    with pytest.raises(lm.ConfigError, match="global_reward"):
        lm.make_game("coin", global_reward="maybe")
