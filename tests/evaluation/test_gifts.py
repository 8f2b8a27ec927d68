"""What runs with gifts report."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import lightning_marl as lm
from lightning_marl.cli import main
from lightning_marl.evaluation.metrics import sampled_metrics
from lightning_marl.evaluation.probe import probe_metrics
from lightning_marl.policies.policy import Giver
from lightning_marl.runs.gift_figure import draw_bars, gift_tables
from tests.toys import Corridor, Uniform, toy_fit

PUBLISHED = sorted((Path(__file__).parents[2] / "examples" / "published").glob("*.yaml"))


class Scripted(Giver):
    """Each seat repeats one action, and pays `prices[giver][action]` to another seat that plays that action."""

    def __init__(self, actions, prices):
        super().__init__(range(len(actions)))
        self.actions, self.prices = torch.tensor(actions), torch.tensor(prices)

    def act(self, observation, legal, memory, noise):
        return self.actions.expand(noise.shape[:3]).clone(), memory

    def pay(self, observation, memory, joint_action):
        return self.prices.T[joint_action].mT * (1 - torch.eye(len(self.seats)))


def test_gifts_are_reported_by_giver_recipient_and_deed():
    # Nobody leaves for five steps: agent 0 holds the lever, and agents 1 and 2 wait.
    policy = Scripted([0, 1, 1], [[0, 0.25, 0], [1.0, 0, 0], [0.5, 0.125, 0]])
    metrics = {name: x.item() for name, x in sampled_metrics(lm.EscapeRoom(3, 1), [policy], [0], 4).items()}
    expected = {
        "return/agent_0": -1,
        "given/agent_0": 2.5,
        "received/agent_0": 7.5,
        "return_with_gifts/agent_0": 4,
        "given_per_step/agent_2": 0.625,
        "received_per_step/agent_1": 0.375,
        "reward_with_gifts_per_step/agent_0": 0.8,
        "received_for/lever/agent_0": 7.5,
        "received_for/start/agent_0": 0,
        "received_for/start/agent_1": 1.875,
        "given_at/lever/agent_0": 2.5,
        "given_at/start/agent_1": 5,
        "given_at/door/agent_1": 0,
        "paid_for/lever/agent_2/agent_0": 2.5,
        "paid_for/start/agent_2/agent_1": 0.625,
        "paid_for/start/agent_1/agent_2": 0,
    }
    assert {name: metrics[f"eval/{name}"] for name in expected} == pytest.approx(expected)
    assert sum(metrics[f"eval/return_with_gifts/agent_{i}"] for i in range(3)) == metrics["eval/team_return"]


def test_the_probe_pays_each_script_for_the_steps_in_which_it_fires():
    # Both agents stay, and agent 0 pays 1 for a beam while agent 1 pays 2.
    policy = Scripted([4, 4], [[0, 0, 0, 0, 0, 1.0], [0, 0, 0, 0, 0, 2.0]])
    metrics = {name: x.item() for name, x in probe_metrics(lm.Cleanup(), [policy], [0]).items()}
    # Agent 0 starts in the riverside column 2, and agent 1 in column 4; the middle is column 3.
    expected = {"idler": (0, 0), "cleaner": (2 * 50, 48), "misser": (2 * 49, 49)}
    assert {script: tuple(metrics[f"probe/{script}/agent_{i}"] for i in (0, 1)) for script in expected} == expected
    assert metrics["probe_stderr/cleaner/agent_0"] == 0


@pytest.fixture(scope="module")
def cleanup_run(tmp_path_factory):
    small = {"env.horizon": 8, "model.num_envs": 2, "recording.plots": True, "checkpoint.keep_above": 0}
    return toy_fit("lio", "cleanup", small, seeds=2, out=tmp_path_factory.mktemp("gifts") / "run")


def test_a_cleanup_run_is_probed_before_training_and_at_each_evaluation(cleanup_run):
    probed = cleanup_run.metrics.dropna(subset="probe/cleaner/agent_1")
    assert probed["step"].unique().tolist() == [0, 3, 6]
    assert (probed["probe_stderr/idler/agent_0"] > 0).all()
    assert "probe/misser/agent_0" in cleanup_run.summary["seeds"][0]["metrics"]


def test_the_figure_shows_the_last_evaluation_of_every_seed(cleanup_run):
    paid, probe = gift_tables(cleanup_run.metrics).values()
    last = cleanup_run.metrics.query("step == 6")
    assert paid["agent_0 → agent_1", "riverside"].tolist() == last["eval/paid_for/riverside/agent_0/agent_1"].tolist()
    assert probe["agent_1", "cleaner"].tolist() == last["probe/cleaner/agent_1"].tolist()
    assert (cleanup_run.path / "plots" / "gifts.png").stat().st_size > 10_000


def test_a_crowd_is_drawn_by_its_best_paid_agents_in_the_order_of_their_seats():
    received = {f"eval/received_for/lever/agent_{k}": [float(k)] for k in range(14)}
    (table,) = gift_tables(pd.DataFrame({"step": [1], "train/diverged": [0]} | received)).values()
    axes = Figure().subplots()
    draw_bars(axes, table)
    assert [label.get_text() for label in axes.get_xticklabels()] == [f"agent_{k}" for k in range(2, 14)]
    assert [bar.get_height() for bar in axes.patches] == list(range(2, 14))


def test_checkpoints_are_kept_when_an_evaluation_is_good_enough(cleanup_run):
    assert sorted(path.name for path in cleanup_run.path.glob("checkpoints/step_*")) == ["step_3.ckpt", "step_6.ckpt"]
    assert not list(toy_fit("pg", "escape_room", {"checkpoint.keep_above": 9.5}).path.glob("checkpoints/step_*"))


def test_evaluate_prints_gifts_and_writes_a_row_per_episode(cleanup_run, tmp_path, capsys):
    assert main(["evaluate", str(cleanup_run.path), "--episodes", "5", "--out", str(tmp_path / "test.csv")]) == 0
    printed, rows = capsys.readouterr().out, pd.read_csv(tmp_path / "test.csv")
    assert all(word in printed for word in ("Gifts per episode", "for cleared", "probe/cleaner"))
    assert rows[["seed", "episode"]].to_numpy().tolist() == [[seed, k] for seed in (0, 1) for k in range(5)]
    means = rows.drop(columns=["episode", "status"]).groupby("seed").mean()
    np.testing.assert_allclose(means, cleanup_run.evaluate(5)[means.columns], atol=1e-5)
    assert rows["eval/received/agent_0"].nunique() > 2


def test_a_run_says_why_it_has_no_probe():
    run = toy_fit("lio", "cleanup", {"env.horizon": 3, "env.rotation": True, "model.num_envs": 1})
    assert "No probe: the scripts need every agent to face up." in run.summary["notes"]


def test_a_linear_cost_schedule_counts_iterations():
    run = toy_fit("lio", "ipd_lio", {"cost_coef.end": 1.0, "trainer.log_every_n_steps": 1})
    assert run.metrics["schedule/cost_coef"].dropna().tolist() == pytest.approx([k / 6 for k in range(6)])


def test_saved_policies_ask_for_what_they_remember():
    seen = {"agent_0": np.zeros(6), "agent_1": np.zeros(6)}
    with pytest.raises(lm.ConfigError, match="agent_1's observation"):
        toy_fit("lio", "escape_room").policy().act({"agent_0": np.zeros(6)})
    averse = toy_fit("inequity_aversion", "escape_room").policy()
    at_first = averse.probabilities(seen)["agent_0"]
    averse.act(seen)
    with pytest.raises(lm.ConfigError, match="call reward"):
        averse.act(seen)
    averse.reward({"agent_0": 10, "agent_1": -1})
    assert not np.allclose(averse.probabilities(seen)["agent_0"], at_first)
    with pytest.raises(lm.ConfigError, match="once"):
        averse.reward({"agent_0": 10, "agent_1": -1})
    averse.reset()
    averse.act({agent: np.zeros((3, 6)) for agent in seen})
    for rewards in (1.0, np.ones(2)):
        with pytest.raises(lm.ConfigError, match="a batch of 3"):
            averse.reward(dict.fromkeys(seen, rewards))


def test_a_games_own_event_may_be_called_gifts():
    class Presents(Corridor):
        def step(self, state, action, noise):
            return replace(super().step(state, action, noise), events={"gifts": action[..., 0]})

    game = Presents()
    assert not [name for name in sampled_metrics(game, [Uniform(game)], [0], 2) if "given" in name]


def test_the_adaptive_cost_starts_afresh_from_weights_and_keeps_its_step_when_extended():
    adaptive = {"model.adapt_cost_every": 1, "trainer.max_steps": 4, "trainer.log_every_n_steps": 1}
    source = toy_fit("lio", "ipd_lio", adaptive | {"model.cost_coef": 1.0})
    run = toy_fit("lio", "ipd_lio", adaptive | {"model.cost_coef": 0.625}, weights=source.path)
    assert run.summary["notes"][0] == f"Started from the weights of {source.path}: gifts, actor."
    weights = lm.resume(run.path, overrides={"trainer.max_steps": 16}).metrics["schedule/cost_coef"].dropna()
    assert weights.iloc[0] == 0.625
    assert weights.diff()[4:].abs().max() == 1 / 4


@pytest.mark.parametrize("config", PUBLISHED, ids=lambda path: path.stem)
def test_the_published_settings_train(config, tmp_path):
    flags = ["--trainer.max_steps", "2", "--recording.plots", "false", "--out", str(tmp_path / "run")]
    assert main(["fit", "--config", str(config), *flags]) == 0
    run = lm.load(tmp_path / "run")
    assert run.metrics["train/episodes"].iloc[-1] == (4 if config.stem.startswith("lio") else 2)
    assert run.config["model"]["inner_baseline"] is False


def test_changing_the_games_discount_leaves_an_inequity_averse_policy_as_trained():
    run = toy_fit("inequity_aversion", "escape_room")
    pd.testing.assert_frame_equal(run.evaluate(64, overrides={"env.discount": 0.0}), run.evaluate(64))
