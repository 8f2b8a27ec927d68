import shutil
from pathlib import Path

import numpy as np
import pytest

import lightning_marl as lm
from lightning_marl.reports import inventory
from lightning_marl.reports.page import prefixes
from lightning_marl.reports.records import find_runs, read_records
from lightning_marl.reports.study import Measure, game_settings, pool
from lightning_marl.settings.labels import distinguish
from tests.reports.written import write_run

RETURN = Measure("eval/return/a", sign=1)


def study(runs="runs", labels=None):
    return pool(read_records(runs)[0], game_settings, labels)


def test_runs_that_differ_in_seeds_and_logging_pool_and_a_repeated_seed_counts_once():
    write_run("runs/1", [1, 2, 3], status="stopped")
    write_run("runs/2", [30, 40], seed=2, settings={"wandb.name": "other", "evaluation.every": 7, "model.new": None})
    write_run("runs/3", [10, 20, 99])
    found = study(["runs", "runs/3", "runs/../runs/2"])
    (method,) = found.methods
    assert (method.label, method.scores(RETURN).tolist()) == ("gda", [10, 20, 30, 40])
    assert found.warnings == [
        "gda: runs/1 repeats seeds 0-2 of runs/3; counted once.",
        "gda: runs/3 repeats seed 2 of runs/2; counted once.",
    ]
    frames, values = method.history(RETURN, "frames")
    assert (frames.tolist(), values[:, 1].tolist()) == ([0, 500, 1000], [5, 10, 15, 20])


def test_every_seed_is_counted_and_a_diverged_one_ranks_worst():
    write_run("runs/a", [1, 2, 3], diverged=[1])
    write_run("runs/b", [4, 5], seed=3, status="running")
    write_run("runs/c", [6], seed=5, status="failed")
    for name in ("summary.json", "metrics.jsonl"):
        (write_run("runs/d", [7], seed=6) if name == "summary.json" else Path("runs/d")).joinpath(name).unlink()
    (write_run("runs/e", [8], seed=7) / "metrics.jsonl").write_text("nonsense\n{}\n")
    found = study()
    assert found.methods[0].scores(RETURN).tolist() == [1, -np.inf, 3]
    assert found.methods[0].history(RETURN, "step")[1][1].tolist() == [0, -np.inf, -np.inf]
    assert found.methods[0].scores(Measure("eval/return/a")).tolist() == [1, 3]
    causes = "unfinished: seeds 3-4, 6; failed: seed 5; unreadable: seed 7"
    assert found.warnings[0] == f"gda: left out 5 of 8 seeds ({causes})."
    assert "seed 1 diverged" in found.warnings[1]
    table = inventory.seeds_section(found).tables[0]
    counts = {"Seeds": 8, "Finished": 2, "Diverged": 1, "Unfinished": 3, "Failed": 1, "Unreadable": 1, "Frames": 1000}
    assert counts.items() <= dict(zip(table.header, table.rows[0], strict=True)).items()


def test_a_method_with_no_finished_seed_shows_its_latest_results_and_says_so():
    write_run("runs/a", [10, 20], status="running")
    found = study()
    assert (found.methods[0].provisional, found.methods[0].scores(RETURN).tolist()) == (True, [5, 10])
    assert "no seed has finished" in found.warnings[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.yaml", "a: ["),
        ("config.yaml", "learning_rate: 3"),
        ("config.yaml", "{algorithm: gda, game: ipd, seed: 0, seeds: many}"),
        ("config.yaml", None),
        ("summary.json", "[1]"),
        ("metrics.jsonl", None),
        ("metrics.jsonl", '{"step": 0, "seed": 0, "eval/return/a": "high"}\n'),
        ("metrics.jsonl", '{"frames": 3}\n'),
    ],
)
def test_an_unreadable_run_is_named_and_the_others_go_on(name, content):
    write_run("runs/good", [1])
    damaged = write_run("runs/bad", [2], algorithm="lola") / name
    damaged.unlink() if content is None else damaged.write_text(content)
    records, (problem,) = read_records("runs")
    assert problem.startswith("Cannot read runs/bad: ")
    assert [method.label for method in pool(records, game_settings).methods if method.scored] == ["gda"]
    with pytest.raises(lm.RunError, match="no run could be read"):
        read_records("runs/bad")


def test_games_that_differ_are_kept_apart_with_a_warning():
    write_run("runs/a", [1])
    write_run("runs/b", [1], algorithm="lola", settings={"env.horizon": 9})
    write_run("runs/c", [1], algorithm="ddpg", settings={"env.actions": "mixed"})
    found = study()
    assert {each.title: [method.label for method in each.methods] for each in found.comparisons} == {
        "ipd horizon=50": ["gda", "ddpg"],
        "ipd horizon=9": ["lola"],
    }
    assert "games differ" in found.warnings[0]
    assert "mixed for ddpg" in found.warnings[1]
    assert inventory.games_section(found).tables[0].rows == [["env.horizon", 50, 9]]


def test_the_settings_that_differ_are_listed_and_no_others():
    write_run("runs/a", [1], settings={"evaluation.every": 1})
    write_run("runs/b", [1], seed=1, settings={"evaluation.every": 2})
    write_run("runs/c", [1], algorithm="lio", settings={"model.lr": -1.5, "model.max_gift": 3, "evaluation.every": 1})
    varied, partial = inventory.settings_section(study().comparisons[0]).tables
    assert varied.rows == [["algorithm", "gda", "lio"], ["model.lr", 0.1, -1.5], ["evaluation.every", "1 or 2", 1]]
    assert partial.rows == [["model.max_gift", None, 3]]


def test_labels_name_as_few_settings_as_tell_methods_apart():
    def labels(*rivals):
        return distinguish([{"algorithm": "gda"} | each for each in rivals], "algorithm")

    assert labels({"model.lr": 1}, {"algorithm": "/my/file.py:Mine", "model.lr": 2}) == ["gda", "Mine"]
    assert labels({"model.lr": 1, "model.policy": "mlp"}, {"model.lr": 2, "model.policy": "table"}) == [
        "gda policy=mlp",
        "gda policy=table",
    ]
    grid = labels(*({"model.lr": lr, "model.hidden": [8, width]} for lr in (1, 2) for width in (4, 8)))
    assert grid[1] == "gda lr=1 hidden=[8,8]"
    assert labels({}, {"lr.end": 0.1}) == ["gda", "gda lr.end=0.1"]
    long = labels(*({"weights": f"{'a' * 30}{k}{'b' * 30}"} for k in (1, 2)))
    assert len(set(long)) == 2
    assert max(map(len, long)) < 40


def test_given_labels_replace_the_usual_ones_or_are_refused():
    write_run("runs/a", [1])
    write_run("runs/b", [1], algorithm="lola")
    assert [method.label for method in study(labels=["GDA", "LOLA"]).methods] == ["GDA", "LOLA"]
    for labels, message in ((["one"], "each of gda, lola"), (["x", "x"], "twice"), (["x", " "], "blank")):
        with pytest.raises(lm.ConfigError, match=message):
            lm.report("runs", labels=labels)


def test_a_folder_stands_for_its_runs_in_natural_order_each_once():
    for name in ("lr=10", "lr=2", "lr=0.05", "deep/er"):
        write_run(f"runs/{name}", [1])
    shutil.copytree("runs/lr=2", "runs/lr=2/wandb/files")
    Path("runs/loop").symlink_to(".")
    assert [str(path) for path in find_runs("runs")] == ["runs/deep/er", "runs/lr=0.05", "runs/lr=2", "runs/lr=10"]
    Path("empty").mkdir()
    for runs, message in (("empty", "holds none"), ("nowhere", "no run at"), ([], "at least one")):
        with pytest.raises(lm.ConfigError, match=message):
            find_runs(runs)


def test_further_metrics_are_found_by_their_leading_parts():
    write_run("runs/a", [1])
    (method,) = pool(read_records("runs", ["train/entropy"])[0], game_settings).methods
    np.testing.assert_allclose(method.history(Measure("train/entropy/a"), "step")[1], [[1, 1 / 6, 1 / 11]])
    with pytest.raises(lm.ConfigError, match="Did you mean 'train/entropy/a'"):
        read_records("runs", ["train/entrop"])


def test_names_of_files_are_plain_and_distinct():
    assert prefixes(["../a b", "A-B", "a_b_2", "雪"]) == ["a_b-", "a_b_2-", "a_b_2_3-", "game-"]


def test_runs_are_found_below_a_users_own_config_and_below_another_run():
    write_run("runs/a", [1])
    write_run("runs/a/branch", [1], algorithm="lola")
    Path("runs/config.yaml").write_text("{algorithm: gda, game: ipd, seed: 0, seeds: 9}")
    assert [str(path) for path in find_runs("runs")] == ["runs/a", "runs/a/branch"]


def test_a_run_whose_budget_was_raised_is_not_scored_among_those_that_used_it():
    write_run("runs/a", [1], settings={"trainer.max_steps": 20})
    assert study().methods[0].statuses == {0: "unfinished"}


def test_an_algorithms_new_name_keeps_the_settings_that_tell_its_methods_apart():
    for name, algorithm, rate in (("a", "gda", 1), ("b", "lola", 1), ("c", "lola", 2)):
        write_run(f"runs/{name}", [1], algorithm=algorithm, settings={"model.lr": rate})
    assert [each.label for each in study(labels={"lola": "L.A"}).methods] == ["gda", "L.A lr=1", "L.A lr=2"]
    assert len({each.label for each in study(labels={"lola": "gda"}).methods}) == 3
    for labels, message in (({"lolla": "L"}, "Did you mean 'lola'"), ({"lola": " "}, "blank"), ({"lola": 3}, "labels")):
        with pytest.raises(lm.ConfigError, match=message):
            lm.report("runs", labels=labels)
