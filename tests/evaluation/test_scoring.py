"""Which policy NashConv judges, where it is shown, and a game's own headline."""

import json

import numpy as np
import pytest
import torch

import lightning_marl as lm
from tests.algorithms.replay_parts import small_fit
from tests.cli.saved_runs import command
from tests.toys import SMALL_COIN, toy_fit

NASH_CONV = "exact/nash_conv"
BRIEF = {"trainer.max_steps": 1}


class Presses(lm.Game):
    """Action 1 pays 1, and is counted."""

    def __init__(self, names: tuple[str, ...] = ("left", "right"), shown: tuple[str, ...] = ()):
        super().__init__(names, (1,), lm.Discrete(2), horizon=2)
        self.headline = tuple(shown)

    def reset(self, noise):
        return {"nothing": noise.new_zeros(*noise.shape[:-1], self.num_agents, 1)}

    def step(self, state, action, noise):
        pressed = action.to(self.dtype)
        return lm.Outcome(state, pressed, torch.zeros_like(action[..., 0], dtype=torch.bool), {"pressed": pressed})

    def observe(self, state):
        return state["nothing"]

    def metrics(self, totals):
        return {"presses": totals["pressed"].sum(1) / totals["episodes"], "first": totals["pressed"][:, 0]}


def final(run):
    return run.summary["seeds"][0]["metrics"]


def pennies_nash_conv(policy):
    """Each gains most by the better reply to the other's coin."""
    chances = policy.probabilities(dict.fromkeys(policy.agents, np.ones(1)))
    return sum(abs(heads - tails) for heads, tails in chances.values())


@pytest.mark.parametrize(
    ("algorithm", "changes", "returns", "judged"),
    [
        ("maddpg", {}, "greedy", "sampled"),
        ("maddpg", {"evaluation.greedy": True}, "greedy", "greedy"),
        ("iql", {}, "greedy", "greedy"),
    ],
)
def test_nash_conv_judges_the_stochastic_policy_where_there_is_one(algorithm, changes, returns, judged):
    run = small_fit(algorithm, "pennies", {"env.actions": "discrete"} | changes)
    expected = pennies_nash_conv(run.policy(greedy=judged == "greedy"))
    assert (expected == 2) == (judged == "greedy")
    again = run.evaluate(4)
    assert (final(run)[NASH_CONV], again[NASH_CONV][0]) == pytest.approx((expected, expected), abs=1e-5)
    assert final(run)["exact/value/agent_0"] == pytest.approx(final(run)["eval/return/agent_0"])
    assert run.summary["modes"] == again.attrs["modes"] == {"returns": returns, "exploitability": judged}
    assert judged in run.summary["labels"][NASH_CONV]


def test_in_a_line_up_each_member_samples_if_it_can():
    run = small_fit("lineup", "pennies", {"env.actions": "discrete", "model.methods": ["iql", "ddpg"]})
    assert run.summary["modes"] == {"returns": "greedy", "exploitability": "mixed"}
    assert 1 < final(run)[NASH_CONV] < 2


def test_with_a_fixed_seat_nash_conv_is_what_the_learner_could_gain():
    run = toy_fit("gda", "ipd", {"opponents.agent_1": "always_cooperate", "trainer.max_steps": 30})
    curve, end = run.metrics[NASH_CONV].dropna(), final(run)
    assert curve.iloc[-1] < curve.iloc[0] / 2
    # Against a cooperator, defecting for ever pays 0.
    assert end[NASH_CONV] == end["exact/gain/agent_0"] == pytest.approx(-end["exact/value/agent_0"])
    assert end["exact/gain/agent_1"] > 20


def test_a_seat_that_is_replaced_afterwards_leaves_the_sum():
    found = toy_fit("gda", "ipd", BRIEF).evaluate(2, overrides={"opponents.agent_0": "always_cooperate"}).iloc[0]
    assert found[NASH_CONV] == found["exact/gain/agent_1"] == pytest.approx(-found["exact/value/agent_1"])


@pytest.mark.parametrize(
    ("algorithm", "game", "changes", "cause"),
    [
        ("lola", "ipd", {}, None),
        ("mavpg", "coin", SMALL_COIN | {"env.horizon": 40}, None),  # 0.99⁴⁰ is large, but few episodes last so long
        ("gda", "ipd", {"env.horizon": 2, "env.terminal_horizon": True}, None),
        ("gda", "pennies", {"model.objective": "zero_sum"}, None),
        ("gda", "ipd", {"model.objective": "team", "env.global_reward": True}, None),
        ("lio", "ipd", {"model.gamma": 0.96}, "gifts"),
        ("lola", "ipd", {"env.horizon": 2}, "time limit"),
        ("gda", "ipd", {"model.gamma": 0.5}, "gamma"),
        ("gda", "ipd", {"model.objective": "team"}, "team"),
        ("gda", "stag_hunt", {"model.objective": "zero_sum"}, "zero_sum"),
        ("iql", "ipd", {"model.reward_mode": "sparse", "model.batch_size": 8}, "reward_mode"),
        ("iql", "far_corner", {"model.batch_size": 8}, "evaluation.exact"),
        ("ippo", "escape_room", {"env.num_agents": 7}, "evaluation.exact"),
    ],
)
def test_nash_conv_is_headlined_only_where_it_describes_the_learned_game(algorithm, game, changes, cause):
    summary = toy_fit(algorithm, game, BRIEF | changes).summary
    assert (NASH_CONV in summary["headline"]) == (NASH_CONV in summary["labels"]) == (cause is None)
    assert [cause in note for note in summary["notes"] if "NashConv" in note] == [True] * (cause is not None)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ([], ["eval/presses", "eval/first"]),
        (["eval/first"], ["eval/first"]),
        (["team_return", "presses"], ["eval/team_return", "eval/presses"]),
    ],
)
def test_a_games_own_metrics_are_in_the_headline(shown, expected):
    run = toy_fit("gda", Presses, BRIEF | {"env.shown": shown})
    assert run.summary["headline"] == ["eval/return/left", "eval/return/right", *expected]


def test_an_unknown_headline_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(lm.ConfigError, match=r"headline.*'pressing'"):
        toy_fit("gda", Presses, {"env.shown": ["pressing"]}, out="run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(lm.ConfigError, match=r"headline.*'pressing'"):
        lm.check_game(Presses(shown=("pressing",)))


def test_agents_keep_their_metrics_apart_whatever_their_names(capsys):
    names = ["team", "red/0", "0"]
    run = toy_fit("lio", Presses, BRIEF | {"env.names": names})
    (seed,) = json.loads(command(capsys, f"evaluate {run.path} --episodes 64 --json").out)["seeds"]
    metrics = seed["metrics"]
    assert metrics["eval/team_return"] == pytest.approx(sum(metrics[f"eval/return/{name}"] for name in names))
    paid = {name.removeprefix("eval/paid_for/action_1/") for name in metrics if "paid_for/action_1" in name}
    assert paid == {f"{giver}/{recipient}" for giver in names for recipient in names if giver != recipient}
    assert run.summary["agents"] == names
