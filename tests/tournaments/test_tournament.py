"""Tournaments of learners."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.reports.matches import Match, Standings
from lightning_marl.reports.tables import ReportTable
from lightning_marl.tournaments.entrants import read_entrants, sides, titles
from lightning_marl.tournaments.requests import Requests
from tests.cli.saved_runs import command, saved_run, scripted_dilemma
from tests.toys import Corridor

pytestmark = pytest.mark.usefixtures("blank_figures")
SHORT = {"trainer.max_steps": 2, "env.horizon": 4, "model.num_envs": 4, "evaluation.episodes": 8}
OWN = """
import lightning_marl as lm

class Mine(lm.PPO):
    def update(self, batch):
        if self.seats == (1,) and open("mood").read() == "bad":
            raise RuntimeError("not today")
        return super().update(batch)
"""


@pytest.fixture(autouse=True)
def consent_ends_with_the_test():
    with imports.consent_scope():
        yield


def test_entrants_that_do_not_learn_are_played_in_both_seats(capsys, tmp_path_factory):
    scripted_dilemma(tmp_path_factory)
    Path("dilemma.ckpt").rename("=<b>.ckpt")
    words = "tournament ipd tit_for_tat always_defect '=<b>.ckpt' --seed 3 --env.horizon 4 --out here"
    command(capsys, words)
    assert "Rank" in command(capsys, words).out
    rows = pd.read_csv("here/tournament.csv", index_col=["row", "column", "seed"])
    assert len(rows) == 9
    assert rows.loc["tit_for_tat", "always_defect", 3].tolist() == [(-3 - 3 * 2) / 4, -3 * 2 / 4]
    assert rows.loc["'=<b>.ckpt", "always_defect", 3].tolist() == [-3, 0]
    assert rows.loc["always_defect", "'=<b>.ckpt", 3].tolist() == [-2, -2]
    page = Path("here/report/index.html").read_text()
    assert (html.escape("=<b>.ckpt") in page, "<b>" in page) == (True, False)


def test_a_game_and_a_method_from_inside_a_function_train_in_this_process():
    class Walk(Corridor):
        def __init__(self):
            super().__init__()

    class Mine(lm.PPO): ...

    rows = lm.tournament(Walk, [Mine, "uniform"], overrides={"trainer.max_steps": 1, "Mine.num_envs": 4})
    assert rows[["row", "column"]].agg(" ".join, axis=1).tolist() == [
        "Mine Mine",
        "Mine uniform",
        "uniform Mine",
        "uniform uniform",
    ]
    assert (rows["row_reward"] > 0).all()
    assert rows["column_reward"].tolist() == pytest.approx(-rows["row_reward"])
    assert [lm.load(cell).config["model"]["num_envs"] for cell in rows.attrs["out"].glob("cells/*")] == [4] * 3


def test_a_setting_reaches_the_pairs_in_which_it_acts():
    game = lm.make_game("ipd")
    lola, ippo, script = field = read_entrants(["lola_full", "ippo", "uniform"], game)
    flags = {
        "model.lookahead_lr": 2,
        "model.minibatches": 2,
        "ippo.lr": 0.5,
        "ippo.lr.end": 0.1,
        "lola_full.sos_a": 0.3,
    }
    requests = Requests("ipd", game, field, range(3, 5), list(flags.items()))
    usual = {"game": "ipd", "seed": 3, "seeds": 2, "recording.plots": False}
    usual |= {"wandb.gif_frames": 0, "evaluation.exact": False, "evaluation.episodes": 256}
    alone = {"algorithm": "mavpg", "model.rule": "lola_full", "opponents.agent_0": "uniform"}
    assert requests.settings((script, lola)) == usual | alone
    entries = [
        {"method": "ippo", "seats": [0], "lr": 0.5, "lr.end": 0.1},
        {"method": "mavpg", "seats": [1], "rule": "lola_full"},
    ]
    both = {"algorithm": "lineup", "model.methods": entries, "model.lookahead_lr": 2, "model.minibatches": 2}
    assert requests.settings((ippo, lola)) == usual | both
    with pytest.raises(lm.ConfigError, match=r"^lola_full\.sos_a has no effect"):
        requests.refuse_idle()


TUNED = """
algorithm: lola
game: ipd
seed: 7
model: {lr: 0.25, lookahead_lr: 3, num_envs: 6}
lr: {end: 0.125}
trainer: {max_steps: 9}
evaluation: {episodes: 2}
"""


def test_a_config_file_brings_its_method_its_options_and_its_budget():
    Path("best.yaml").write_text(TUNED)
    game = lm.make_game("ipd")
    tuned, lola, script = field = read_entrants([Path("best.yaml"), "lola", "uniform"], game, "ipd")
    requests = Requests("ipd", game, field, range(1), [("model.lr", 1), ("trainer.max_steps", 5)])
    usual = {"game": "ipd", "seed": 0, "seeds": 1, "recording.plots": False, "trainer.max_steps": 5}
    usual |= {"wandb.gif_frames": 0, "evaluation.exact": False, "evaluation.episodes": 256}
    assert requests.settings((lola, lola)) == usual | {"algorithm": "lola", "model.lr": 1}
    alone = {"algorithm": "lola", "model.lr": 0.25, "lr.end": 0.125, "model.num_envs": 6}
    assert requests.settings((tuned, tuned)) == usual | alone | {"model.lookahead_lr": 3}
    assert requests.settings((tuned, script)) == usual | alone | {"opponents.agent_1": "uniform"}
    entries = [
        {"method": "lola", "seats": [0]},
        {"method": "lola", "seats": [1], "lr": 0.25, "lookahead_lr": 3, "lr.end": 0.125},
    ]
    both = {"algorithm": "lineup", "model.methods": entries, "model.lr": 1, "model.num_envs": 6}
    assert requests.settings((lola, tuned)) == usual | both
    requests.refuse_idle()


def test_a_runs_own_config_enters_once_a_flag_has_chosen_the_game(tmp_path_factory):
    entrants = [saved_run("table", tmp_path_factory) / "config.yaml", "gda"]
    with pytest.raises(lm.ConfigError, match=r"--env\.horizon"):
        lm.tournament("ipd", entrants, dry_run=True)
    cells = lm.tournament("ipd", entrants, overrides={"env.horizon": 4}, dry_run=True)
    assert (cells["steps"] == 2).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("content", "words", "named"),
    [
        ("{algorithm: gda, game: chicken}", "", "'chicken'"),
        ("{algorithms: [gda]}", "", "no algorithm"),
        ("{algorithm: 'gda,lola'}", "", "line-up"),
        ("{algorithm: 'my.py:Mine'}", "", "--allow"),
        ("{algorithm: gda, model.lr: -1}", "", "model.lr"),
        ("{algorithm: gda, weights: runs/old}", "", "weights"),
        ("{algorithm: gda, preset: none}", "", "--preset"),
        ("{algorithm: gda, model.num_envs: 4}", "best.yaml", "--model.num_envs"),
        ("{algorithm: gda}", "--trials 2", "trials"),
    ],
)
def test_a_config_file_that_does_not_fit_is_refused(content, words, named, capsys):
    Path("my.py").write_text(OWN)
    Path("best.yaml").write_text(TUNED)
    Path("other.yaml").write_text(content)
    error = command(capsys, f"tournament ipd other.yaml uniform {words}", 2).err
    assert ("other.yaml" in error, named in error) == (True, True), error
    assert not Path("runs").exists()


@pytest.mark.parametrize("key", ["epsilon.end", "iql.epsilon.end"])
def test_a_shipped_schedule_can_be_switched_off(key):
    game = lm.make_game("ipd")
    iql, _ = field = read_entrants(["iql", "uniform"], game)
    requests = Requests("ipd", game, field, range(1), [(key, None)])
    assert requests.settings((iql, iql))["epsilon.end"] is None
    requests.refuse_idle()


def test_two_teams_are_the_sides_and_otherwise_the_first_seat_meets_the_rest():
    assert sides(lm.make_game("tag")) == ([0, 1, 2], [3])
    assert sides(lm.make_game("spread")) == ([0], [1, 2])


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("ipd gda uniform --model.lookahead_lr 1", "model.lookahead_lr"),
        ("ipd gda uniform --trainer.max_step 1", "trainer.max_steps"),
        ("ipd gda uniform --gda.lr -1", "gda.lr"),
        ("ipd gda uniform --gda.lr 1 --model.lr 2", "model.lr"),
        ("ipd gda uniform --slurm.partitio a", "slurm.partition"),
        ("ipd gda uniform --detach", "detach"),
        ("ipd gda no/run", "no/run"),
        ("ipd iql masac --env.actions mixed", "iql vs iql"),
        ("spread ippo masac", "--env.actions"),
        ("ipd uniform tit_for_tat --model.lr 1", "model.lr"),
        ("ipd uniform tit_for_tat --workers 2", "workers"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(words, named, capsys):
    assert named in command(capsys, f"tournament {words}", 2).err
    assert not Path("runs").exists()


def test_a_diverged_seed_ranks_worst_and_a_missing_pair_leaves_its_entrants_unranked():
    def match(row, column):
        rewards = np.tile(["abc".index(row), "abc".index(column)], (4, 1)).astype(float)
        rewards[: 2 * (row + column == "cc")] = np.nan
        return Match(row, column, range(4), rewards)

    def standings(*missing):
        matches = [match(row, column) for row in "abc" for column in "abc" if row + column not in missing]
        return Standings("game", {x: x for x in "abc"}, "01", matches, ReportTable("settings", "", ["Setting"], []))

    assert standings().warnings == ["2 seeds of c against c diverged."]
    assert standings().table(0).cells()[2][3][0] == "diverged"
    assert [(*row[:2], row[2].value) for row in standings().ranking().rows] == [
        (1, "c", pytest.approx((4 / 3 + 2) / 2)),
        (2, "b", 1),
        (3, "a", 0),
    ]
    assert [row[1] for row in standings("ab").ranking().rows] == ["c"]
    assert b"did not finish" in standings("ab").files()["index.html"]


@pytest.mark.system
def test_each_pair_is_the_run_that_fit_gives_and_a_failed_one_goes_on():
    Path("my.py").write_text(OWN)
    Path("mood").write_text("bad")
    options = {"seed": 2, "seeds": 2, "out": "here", "overrides": SHORT, "workers": 1}
    entrants = ["lola", "my.py:Mine", "tit_for_tat"]
    assert lm.tournament("ipd", entrants, **options, dry_run=True)["status"].tolist() == ["new"] * 8
    with pytest.raises(lm.RunError, match="not today"), pytest.warns(UserWarning, match="did not finish"):
        lm.tournament("ipd", entrants, **options)
    assert len(pd.read_csv("here/tournament.csv")) == 7 * 2
    finished = Path("here/cells/lola_vs_lola-ipd/checkpoints/last.ckpt").stat().st_mtime_ns

    Path("mood").write_text("good")
    rows = lm.tournament("ipd", entrants, **options)
    assert Path("here/cells/lola_vs_lola-ipd/checkpoints/last.ckpt").stat().st_mtime_ns == finished
    pd.testing.assert_frame_equal(pd.read_csv("here/tournament.csv"), rows)
    curves = pd.read_csv("here/report/curves.csv").groupby(["row", "column", "side"])["reward"].last()
    for pair, algorithm, fixed in [
        (("Mine", "lola"), ["my.py:Mine", "lola"], {}),
        (("tit_for_tat", "lola"), "lola", {"opponents.agent_0": "tit_for_tat"}),
    ]:
        run = lm.fit(algorithm, "ipd", seed=2, seeds=2, overrides=SHORT | fixed | {"recording.plots": False})
        expected = run.metrics.query("step == 2")[[f"eval/reward_per_step/agent_{k}" for k in (0, 1)]].to_numpy()
        own = rows[(rows["row"] == pair[0]) & (rows["column"] == pair[1])]
        assert own[["row_reward", "column_reward"]].to_numpy() == pytest.approx(expected)
        assert [curves[*pair, side] for side in ("row", "column")] == pytest.approx(expected.mean(0))
    with pytest.raises(lm.ConfigError, match=r"env\.horizon"):
        lm.tournament("ipd", entrants, **options | {"overrides": SHORT | {"env.horizon": 5}})
    with pytest.raises(lm.ConfigError, match="--out"):
        lm.tournament("ipd", ["gda", "lola"], trials=2, out="here")


def test_a_variant_says_so_and_a_file_is_called_by_its_name_unless_that_is_taken():
    for path in ("search/kind.yaml", "search/gda.yaml"):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text("{algorithm: ippo, model.objective: mixed}" if "kind" in path else "{algorithm: sos}")
    game = lm.make_game("ipd")
    field = read_entrants(["search/kind.yaml", "search/gda.yaml", "gda", "lola_full", "ippo", "uniform"], game)
    requests = Requests("ipd", game, field, range(1), [("ippo.objective", "team")])
    found = titles(field, {each: requests.settings((each, each)) for each in field if each.learns})
    expected = ["kind (mixed objective)", "search/gda.yaml", "gda", "lola_full", "ippo (team objective)", "uniform"]
    assert list(found.values()) == expected


def test_labels_name_the_entrants_everywhere_but_in_the_rows(capsys):
    words = "tournament ipd tit_for_tat always_defect --env.horizon 4 --out here --labels"
    assert "labels" in command(capsys, f"{words} Nice", 2).err
    printed = command(capsys, f"{words} Nice,Nasty").out
    assert ("Nasty" in printed, "always_defect" in printed) == (True, False)
    assert pd.read_csv("here/report/ranking.csv")["Entrant"].tolist() == ["Nice", "Nasty"]
    assert set(pd.read_csv("here/tournament.csv")["row"]) == {"tit_for_tat", "always_defect"}
