"""What a report must not leak, lose or misrepresent."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.cli.results import print_results
from tests.algorithms.replay_parts import small_fit
from tests.cli.saved_runs import SHORT, command, saved_run
from tests.reports.test_reporting import Page
from tests.reports.written import write_run
from tests.toys import toy_fit

pytestmark = pytest.mark.filterwarnings("ignore:.*(intervals|repeats|diverged|games differ|Cannot read|unreadable)")
GAME = """
import torch
import lightning_marl as lm

class Pot(lm.Game):
    finite = lm.Finite({"added": (2, 2, 2)})

    def __init__(self):
        super().__init__(["team", "red", "red/0"], (3,), lm.Discrete(2), horizon=2, discount=0.3)

    def reset(self, noise):
        return {"added": noise.new_zeros(*noise.shape[:-1], 3).long()}

    def step(self, state, action, noise):
        added = action.to(self.dtype)
        reward = 1e-4 * (1 - added + 2 * added.mean(-1, keepdim=True))
        return lm.Outcome({"added": action}, reward, added[..., 0] > 1, {"coins": added.sum(-1)})

    def observe(self, state):
        return torch.stack([state["added"].to(self.dtype)] * 3, -2)

    def metrics(self, totals):
        return {"coins": totals["coins"] / totals["episodes"]}
"""


@pytest.fixture(autouse=True)
def consent():
    with imports.consent_scope():
        yield


def judged(mode, shown=True):
    """What a summary says of a run's NashConv."""
    return {"headline": ["exact/nash_conv"] * shown, "modes": {"returns": "greedy", "exploitability": mode}}


def test_no_file_holds_an_absolute_path(tmp_path_factory):
    away = tmp_path_factory.mktemp("secret place")
    for name in ("one", "two"):
        code = {
            "game": f"{away}/game.py:Game",
            "callbacks": [f"{away}/{name}/log.py:Log"],
            "weights": f"{away}/{name}/w",
        }
        write_run(away / name / "run", [1], algorithm=f"{away}/{name}/mine.py:Mine", settings=code)
    shutil.copytree(away / "one/run", "copy")
    (write_run(away / "bad", [1]) / "summary.json").write_text("{")
    page = lm.report([away, Path("copy").absolute()], notes=['File "/opt/secret/lib.py" failed'])
    assert not [file.name for file in page.parent.iterdir() if b"secret" in file.read_bytes()]
    assert not [file.name for file in page.parent.iterdir() if str(Path.cwd().parent).encode() in file.read_bytes()]
    assert {"one/run", "two/run", "copy"} <= set(pd.read_csv(page.parent / "runs.csv")["Run"])
    assert pd.read_csv(page.parent / "game-returns.csv")["method"].nunique() == 2


def test_a_report_on_other_runs_leaves_the_first_alone():
    first = lm.report(write_run("runs/a", [1]), crossplay=False)
    before = {file: file.read_bytes() for file in first.parent.iterdir()}
    lm.report(write_run("runs/b", [2], settings={"game": "coin"}), crossplay=False)
    assert before == {file: file.read_bytes() for file in before}


@pytest.mark.system
def test_cross_play_of_other_runs_leaves_the_first_alone(tmp_path_factory, capsys):
    shutil.copytree(saved_run("table", tmp_path_factory), "a")
    command(capsys, "crossplay a")
    before = {file: file.read_bytes() for file in Path("crossplay").rglob("*.csv")}
    shutil.copytree("a", "b")
    command(capsys, "crossplay b --scripts none")
    assert before
    assert before == {file: file.read_bytes() for file in before}


@pytest.mark.parametrize("verb", ["report", "crossplay"])
def test_nothing_is_written_among_a_runs_checkpoints(verb, tmp_path_factory, capsys):
    shutil.copytree(saved_run("table", tmp_path_factory), "run")
    before = set(Path("run").rglob("*"))
    assert "out cannot be" in command(capsys, f"{verb} run --out run/checkpoints", status=2).err
    assert set(Path("run").rglob("*")) == before


def test_three_seeds_get_their_mean_and_range_and_no_interval():
    write_run("runs/a", [1, 2, 6])
    write_run("runs/b", [7, 8, 9], algorithm="lola")
    page = Page(lm.report("runs", "out", crossplay=False))
    assert pd.read_csv("out/ipd-returns.csv")[["low", "high"]].isna().all(axis=None)
    assert "3.000 (1.000 to 6.000)" in page.text
    chance = pd.read_csv("out/ipd-improvement.csv").set_index("metric").loc["eval/return/a"]
    assert (chance["probability"], chance["low"]) == (1, pytest.approx(0.025 ** (1 / 3)))


def test_seeds_that_diverge_or_overflow_lose_and_modes_of_exploitability_stay_apart():
    write_run("runs/a", [5, 6, 7, 8], summary=judged("sampled"))
    write_run("runs/b", [1, 2, 3, 4], algorithm="lola", diverged=[0, 1], summary=judged("sampled"))
    write_run("runs/c", [0, 0, 0, np.nan], algorithm="maddpg", summary=judged("greedy"))
    write_run("runs/d", [0] * 4, algorithm="lio", summary=judged("sampled", False) | {"notes": ["No NashConv: gifts."]})
    page = Page(lm.report("runs", "out", crossplay=False))
    scores = pd.read_csv("out/ipd-exploitability.csv")[["method", "mode", "iqm", "mean"]].to_numpy().tolist()
    assert scores == [
        ["gda", "sampled", 6.5, 6.5],
        ["lola", "sampled", np.inf, np.inf],
        ["maddpg", "greedy", 0, np.inf],
    ]
    chances = pd.read_csv("out/ipd-improvement.csv").query("metric == 'exact/nash_conv'")
    assert chances[["x", "y", "probability"]].to_numpy().tolist() == [["lola", "gda", 0.5]]
    assert "For lio. No NashConv: gifts." in page.text


def test_a_diverged_seed_ranks_worst_in_the_table_that_ends_a_run(capsys):
    run = toy_fit("gda", "pennies", {"trainer.max_steps": 1}, seeds=3)
    summary = run.summary
    summary["seeds"][0]["status"] = "diverged"
    run._whole_folder.write_summary(summary)
    print_results(run)
    line = next(each for each in capsys.readouterr().out.splitlines() if each.startswith("exact/nash_conv "))
    _, _, mean, median, _, highest = line.split()
    worse = max(seed["metrics"]["exact/nash_conv"] for seed in summary["seeds"][1:])
    assert (mean, float(median), highest) == ("diverged", pytest.approx(worse, rel=0.01), "diverged")


@pytest.mark.system
def test_a_game_of_ones_own_keeps_its_metrics_its_digits_and_its_agents_names(capsys):
    Path("pot.py").write_text(GAME)
    lm.allow("pot.py")
    printed = command(capsys, "fit gda pot.py:Pot --trainer.max_steps 1 --seeds 2 --out run").out
    mean = np.mean([seed["metrics"]["eval/return/red/0"] for seed in lm.load("run").summary["seeds"]])
    shown = next(line for line in printed.splitlines() if line.startswith("eval/return/red/0")).split()[2]
    assert float(shown) == pytest.approx(mean, rel=1e-3)
    assert Path("run/plots/overview.png").exists()
    header = command(capsys, "evaluate run").out.splitlines()[2]
    assert header.split()[:5] == ["agent", "'team'", "red", "red/0", "team"]

    page = Page(lm.report("run", "out"))
    assert all(text in page.text for text in ("Return: team", "Return: red/0", "Team return", f"{mean:.6f}"))
    assert pd.read_csv("out/pot-metrics.csv")["metric"].tolist() == ["eval/coins"]
    assert "Coins" in Path("out/pot-crossplay-metrics.tex").read_text()
    table = pd.read_csv("out/pot-crossplay.csv")
    # Each coin that is added gains the team as much as it had, so the exact return gives the sampled coins.
    assert table["exact"].all()
    np.testing.assert_allclose(table["eval/coins"], table["team_return"] / 1e-4 - 6, atol=0.4)


@pytest.mark.system
def test_gifts_are_drawn_and_listed_whatever_the_agents_names(capsys):
    Path("pot.py").write_text(GAME)
    lm.allow("pot.py")
    command(capsys, "fit lio pot.py:Pot --trainer.max_steps 1 --evaluation.episodes 8 --out run")
    assert Path("run/plots/gifts.png").exists()
    assert "red/0" in command(capsys, "evaluate run --episodes 8").out.partition("Gifts per episode")[2]


@pytest.mark.system
def test_results_from_before_and_after_an_edit_of_the_game_never_meet():
    for name, text in (("old", GAME), ("new", GAME.replace("1e-4", "1e3"))):
        Path(f"{name}.py").write_text(text)
        toy_fit("gda", f"{name}.py:Pot", {"trainer.max_steps": 1}, out=f"runs/{name}")
    # The old run's file now holds the new game, which a third run finds under another path.
    for file in ("old.py", "moved.py"):
        shutil.copy("new.py", file)
    toy_fit("gda", "moved.py:Pot", {"trainer.max_steps": 1}, seed=1, out="runs/third")
    del sys.modules["old"]
    seeds = pd.read_csv(lm.report("runs", crossplay=False).parent / "seeds.csv")
    assert (seeds["Game"].nunique(), sorted(seeds["Seeds"])) == (2, [1, 2])
    with pytest.warns(UserWarning, match="was edited"):
        assert lm.crossplay("runs")["game"].nunique() == 1


@pytest.mark.system
def test_a_replaced_opponent_makes_another_game():
    for seed in (0, 1):
        shutil.rmtree("rival", ignore_errors=True)
        toy_fit("gda", "ipd", SHORT, seed=seed, out="rival")
        toy_fit("gda", "ipd", SHORT | {"opponents.agent_1": "rival"}, seed=seed, out=f"runs/{seed}")
    assert pd.read_csv(lm.report("runs", crossplay=False).parent / "seeds.csv")["Game"].nunique() == 2


@pytest.mark.system
def test_a_learned_response_faces_the_stochastic_policy_and_cross_play_names_its_mode():
    """With equal logits it plays the equilibrium if it samples, and always the first move if it does not."""
    run = small_fit("maddpg", "pennies", {"trainer.max_steps": 1}, out="run")
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    checkpoint["state_dict"]["actor.weights"].zero_()
    torch.save(checkpoint, "run/checkpoints/last.ckpt")
    gains = lm.best_response(run.path, overrides={"trainer.max_steps": 15})
    assert gains["response/nash_conv"].item() < 0.3
    assert gains.attrs["mode"] == "sampled"
    assert set(lm.crossplay("run")["mode"]) == {"greedy", "script"}


def test_a_setting_that_could_not_act_is_blank_and_a_withheld_nash_conv_can_be_asked_for(blank_figures):
    for name, settings in {"own": {}, "kind": {"model.objective": "mixed", "model.prosociality": 0.9}}.items():
        lm.fit("gda", "ipd", out=name, overrides={"trainer.max_steps": 1, "recording.plots": False} | settings)
    lm.report(["own", "kind"], "out", metrics="exact/nash_conv", crossplay=False)
    shares = pd.read_csv("out/ipd-settings-partial.csv", index_col=0).loc["model.prosociality"]
    assert shares.dropna().to_dict() == {"gda (mixed objective)": 0.9}
    curves = {name: pd.read_csv(f"out/ipd-{name}-curves.csv") for name in ("exploitability", "metrics")}
    methods = {name: set(rows["method"][rows["metric"] == "exact/nash_conv"]) for name, rows in curves.items()}
    assert methods == {"exploitability": {"gda"}, "metrics": {"gda", "gda (mixed objective)"}}
