import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_marl import imports
from lightning_marl.reports import crossplay
from lightning_marl.reports.report import report
from tests.cli.saved_runs import SHORT, command, saved_run
from tests.reports.written import write_run
from tests.toys import toy_fit

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(intervals|repeats|evaluated|seeds 0-1 diverged)", "error:constrained_layout"
)
OWN_GAME = """
from pathlib import Path
import lightning_marl as lm

class Mine(lm.MatrixGame):
    def __init__(self):
        Path("built").touch()
        super().__init__()
"""


class Page(HTMLParser):
    """Its tags, the addresses that it names, and its text."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data}"


def test_known_scores_reach_the_page_and_its_files(capsys):
    write_run("runs/a", [1, 2, 3, 100, 7], diverged=[4])
    write_run("runs/b", [2, 5, 6, 8], algorithm="lola")
    printed = command(capsys, "report runs --x step --out report")
    assert printed.out == "Report: report/index.html\n"
    assert "warning: gda: seed 4 diverged." in printed.err
    scores = pd.read_csv("report/ipd-returns.csv").query("metric == 'eval/return/a'")
    found = scores[["iqm", "mean", "seeds_scored", "seeds"]].to_numpy().tolist()
    assert found == [[2, -np.inf, 4, 5], [5.5, 5.25, 4, 4]]
    curve = pd.read_csv("report/ipd-returns-curves.csv").query("metric == 'eval/return/a' and method == 'lola'")
    assert (curve["step"].tolist(), curve["iqm"].tolist()) == ([0, 5, 10], [0, 2.75, 5.5])
    chances = pd.read_csv("report/ipd-improvement.csv").set_index("metric")
    assert chances.loc["eval/return/a", ["x", "probability"]].tolist() == [
        "lola",
        pytest.approx((2.5 + 4 + 4 + 4) / 20),
    ]
    assert pd.read_csv("report/scores-by-seed.csv")["scored"].tolist() == [*[True] * 4, False, *[True] * 4]

    page = Page("report/index.html")
    for text in (
        "IQM gda 5, 1 diverged sampled 3.000",
        "Mean lola 4 sampled 6.250 (3.000 to 9.000)",
        "lola gda (1 of 5 diverged)",
        "Left out: runs/a has no checkpoint",
    ):
        assert text in page.text
    assert all(each.startswith(("data:image/png", "#")) or Path("report", each).is_file() for each in page.addresses)
    figure = Path("report/ipd-returns-curves.pdf").read_bytes()
    assert b"/FontFile2" in figure
    assert b"/Type3" not in figure
    assert b"/Subtype /Image" not in figure
    assert b"/MediaBox [ 0 0 486 " in figure  # 6.75 inches


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("report", "needs run folders"),
        ("report --crossplay runs", "'runs' was read as the value of --crossplay"),
        ("report nowhere", "no run at nowhere"),
        ("report runs --env.horizon 3", "no flag --env.horizon"),
        ("report runs --x time", "x cannot be 'time'"),
        ("report runs --metrics eval/retrun", "no run has logged"),
        ("report runs --labels a,b", "one name for each of gda; got 2"),
        ("report runs --best_response 0", "error: best_response"),
        ("report runs --out page.html", "takes a folder"),
        ("report runs --out runs/a/checkpoints", "out cannot be"),
        ("report runs --out site", "site/index.html is in the way"),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(capsys, words, message):
    write_run("runs/a", [1])
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    assert message in command(capsys, words, 2).err
    assert (Path("site/index.html").read_text(), Path("report").exists()) == ("mine", False)


def test_a_study_in_which_nothing_finished_still_gets_its_page():
    write_run("runs/a", [1, 2], status="diverged", diverged=[0, 1])
    assert "seeds 0-1 diverged" in Page(report("runs")).text


@pytest.mark.system
def test_users_text_stays_text():
    script, mathematics = "<script>alert(1)</script>", r"$\broken{$"
    for k, value in enumerate((script, mathematics)):
        path = os.fsdecode(b"=runs/<i>\xff" + bytes([48 + k]))
        write_run(path, [k, 2, 3], algorithm="_mine", agents=["<b>", mathematics], settings={"model.text": value})
    page = Page(report("=runs", "report", notes=["<marquee>"], crossplay=False))
    assert not page.tags & {"script", "i", "b", "marquee"}
    assert all(text in page.text for text in (script, mathematics, "=runs/<i>", "Return: <b>", "<marquee>"))
    assert pd.read_csv("report/runs.csv")["Run"].str.startswith("'=runs").all()
    assert r"\$\textbackslash{}broken\{\$" in Path("report/ipd-returns.tex").read_text()


@pytest.mark.system
def test_many_methods_are_all_in_the_tables_and_the_best_are_compared():
    for k in range(12):
        write_run(f"runs/{k}", [k, k + 1, k + 2], settings={"model.lr": k})
    longer = Path("runs/11/metrics.jsonl")  # which calls for a logarithmic axis
    longer.write_text(longer.read_text().replace('"frames": 1000', '"frames": 100000'))
    assert "Only the best 10 of 12 methods by team return" in Page(report("runs", "report", crossplay=False)).text
    assert pd.read_csv("report/ipd-returns.csv")["method"].nunique() == 12
    pairs = pd.read_csv("report/ipd-improvement.csv").query("metric == 'eval/team_return'")
    assert (len(pairs), {*pairs["x"], *pairs["y"]}) == (45, {f"gda lr={k}" for k in range(2, 12)})


@pytest.mark.system
def test_real_runs_report_what_their_summaries_hold_and_cross_play_keeps_to_its_time(monkeypatch):
    finite = SHORT | {"env.terminal_horizon": True}
    runs = [toy_fit(name, "ipd", finite, seeds=3, out=f"runs/{name}") for name in ("gda", "lola")]
    shutil.rmtree(toy_fit("cgd", "ipd", finite, out="runs/cgd").path / "checkpoints")
    (game,) = crossplay.tournaments(runs, max_seeds=2).values()
    monkeypatch.setattr(crossplay, "REPORT_SECONDS", game.seconds)
    page = Page(report("runs", "report"))
    assert "only each method's first 2 seeds play" in page.text
    assert "cgd is left out: runs/cgd has no checkpoint" in page.text
    assert set(pd.read_csv("report/ipd-crossplay-by-seed.csv")["seed"].dropna()) == {0, 1}
    gda, lola = ([seed["metrics"]["exact/nash_conv"] for seed in run.summary["seeds"]] for run in runs)
    found = pd.read_csv("report/ipd-exploitability.csv").set_index("method")["iqm"]
    assert found[["gda", "lola"]].tolist() == pytest.approx([np.mean(gda), np.mean(lola)])
    lower = pd.read_csv("report/ipd-improvement.csv").query(
        "x == 'lola' and y == 'gda' and metric == 'exact/nash_conv'"
    )
    assert lower["probability"].item() == pytest.approx(np.less.outer(lola, gda).mean())


@pytest.mark.system
def test_checkpoints_are_methods_of_their_own_and_responses_bound_exploitability():
    run = toy_fit("gda", "ipd", {"env.horizon": 3, "checkpoint.keep_every": 1, "trainer.max_steps": 4}, out="run")
    page = Page(report([f"run/checkpoints/step_{k}.ckpt" for k in (2, 3)], "report", crossplay=False, best_response=1))
    assert "step_2.ckpt was not evaluated, so its scores outside cross-play are those of step 0" in page.text
    found = pd.read_csv("report/scores-by-seed.csv").set_index("method")
    assert found.loc["gda step=3", "eval/team_return"] == pytest.approx(
        run.metrics.query("step == 3")["eval/team_return"].item()
    )
    assert (found["response/nash_conv"] >= 0).all()


@pytest.mark.system
def test_a_users_own_game_is_reported_without_running_its_code(capsys):
    Path("mine.py").write_text(OWN_GAME)
    with imports.consent_scope():
        toy_fit("gda", "mine.py:Mine", {"trainer.max_steps": 1}, out="run")
    Path("built").unlink()
    assert "--allow" in Page(report("run", "report")).text.partition("Left out:")[2]
    assert "--allow" in command(capsys, "crossplay run", 2).err
    assert (Path("report/mine-returns.pdf").exists(), Path("built").exists()) == (True, False)
    command(capsys, "crossplay run --allow mine.py --out crossplay")
    assert Path("crossplay/mine-crossplay.pdf").exists()


@pytest.mark.system
def test_an_external_environment_starts_only_when_asked():
    settings = {"env.task": "mpe2.simple_push_v3", "env.horizon": 2, "trainer.max_steps": 1, "evaluation.episodes": 2}
    toy_fit("ippo", "pettingzoo", settings, out="run")
    assert "Left out: it would start an external environment" in Page(report("run")).text
    assert "sampled with 16 episodes each" in Page(report("run", crossplay=True)).text


@pytest.mark.system
def test_a_report_is_the_same_each_time_and_sheds_what_no_longer_applies(tmp_path_factory):
    def files():
        return {path.name: path.read_bytes() for path in Path("report").glob("[!.]*")}

    run = saved_run("iql", tmp_path_factory)
    report(run, "report")
    first = files()
    report(run, "report", crossplay=False)
    kept = {name: content for name, content in first.items() if "crossplay" not in name and name != "index.html"}
    assert len(kept) + 1 == len(files()) < len(first)
    assert kept.items() < files().items()
