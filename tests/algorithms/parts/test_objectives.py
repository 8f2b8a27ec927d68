"""The objective that mixes an agent's own return with the team's."""

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.objectives import mixing_matrix
from lightning_marl.errors import OptionError
from lightning_marl.upgrade import upgrade_settings
from tests.algorithms.gradient_parts import step_of
from tests.toys import Fixed, toy_fit, train


def test_each_agent_may_have_its_own_prosociality():
    assert mixing_matrix("mixed", 2, None, [0.5, 0.0]) == [[0.75, 0.25], [0.0, 1.0]]
    with pytest.raises(OptionError, match="prosociality"):
        mixing_matrix("mixed", 3, None, [0.5, 0.0])


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("prosociality", "objective"), [(0.0, "general"), (1.0, "team")])
def test_its_ends_are_the_general_and_the_team_objective(prosociality, objective, exact):
    mixed, pure = (
        train(lm.GDA(lm.make_game("ipd", horizon=4), num_envs=8, exact=exact, **options), 2).actor.weights
        for options in ({"objective": "mixed", "prosociality": prosociality}, {"objective": objective})
    )
    assert torch.equal(mixed, pure)


@pytest.mark.parametrize("agents", [2, 3])
@pytest.mark.parametrize("margin", [-0.01, 0.01])
def test_one_round_of_the_dilemma_favours_cooperation_above_a_threshold(agents, margin):
    options = {"exact": True, "policy": "table", "optimizer": "sgd", "lr": 1.0, "objective": "mixed", "num_envs": 1}
    game = lm.make_game("ipd_n", num_agents=agents, horizon=1)
    model = lm.GDA(game, prosociality=agents / (agents + 1) + margin, **options)
    cooperate, defect = step_of(model)[0].unbind(-1)
    # Cooperating costs 1 and gives the others 2 in all, a gain of w (N + 1) / N − 1. The logits part by half of it.
    assert_close(cooperate - defect, torch.full((agents,), margin * (agents + 1) / agents / 2))


def test_a_mixed_run_reports_the_games_own_returns_and_no_nash_conv():
    settings = {"env.horizon": 1, "model.objective": "mixed", "model.lr": 0, "seed": 3}
    mixed, own = toy_fit("gda", "ipd", settings), toy_fit("gda", "ipd", settings | {"model.objective": "general"})
    assert mixed.metrics.filter(like="/return/").equals(own.metrics.filter(like="/return/"))
    assert {*own.summary["headline"]} - {*mixed.summary["headline"]} == {"exact/nash_conv"}


def test_prosociality_is_refused_where_it_cannot_act():
    with pytest.raises(lm.ConfigError, match="prosociality"):
        toy_fit("gda", "ipd", {"model.prosociality": 0.3})


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("seat", [0, 1])
@pytest.mark.parametrize("other", ["script", "method"])
def test_the_mix_counts_a_seat_that_the_method_does_not_play(other, seat, exact):
    shares = [0.9, 0.3]
    options = {"exact": exact, "policy": "table", "optimizer": "sgd", "lr": 1.0, "objective": "mixed"}
    options |= {"prosociality": shares, "standardize_advantages": False}
    game = lm.make_game("ipd", horizon=1, terminal_horizon=True)
    if other == "script":
        model = learner = lm.GDA(
            game,
            opponents=[Fixed([1 - seat], lambda seen: torch.full((*seen.shape[:3], 2), 0.5))],
            num_envs=20_000,
            **options,
        )
    else:
        methods = [{"method": "gda", **options}, {"method": "ippo"}]
        model = lm.Lineup(game, methods=methods[::-1] if seat else methods, num_envs=20_000)
        learner = model.members[seat]
    before = learner.actor.weights.detach().clone()
    model.iterate(model.collector.collect())
    step = (learner.actor.weights.detach() - before).view(-1, 2).sum(0)
    # Cooperating costs 1 and gives the other 2, a gain of 3p / 2 − 1. The logits part by half of it.
    assert_close(step[0] - step[1], torch.tensor((1.5 * shares[seat] - 1) / 2), atol=0.02, rtol=0)


def test_an_objective_that_had_no_effect_in_format_1_gets_none():
    saved = {"format": 1, "algorithm": "copg", "model": {"rule": "lola", "objective": None}}
    assert upgrade_settings(saved)["model"]["objective"] == "zero_sum"
    assert upgrade_settings(saved | {"opponents": {"agent_1": "uniform"}})["model"]["objective"] == "general"
