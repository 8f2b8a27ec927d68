"""What a sweep makes of its file and its folder, before any process starts."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.cli import main
from lightning_marl.functional import capacity
from lightning_marl.runs.folder import RunFolder
from lightning_marl.sweeps.local import share
from tests.sweeps.parts import EXAMPLES, OUT, statuses, toy_sweep
from tests.toys import toy_fit

CELL = OUT / "cells/gda-pennies"


def test_a_dry_run_lists_the_cells_and_writes_nothing(capsys):
    assert main(["sweep", str(EXAMPLES / "grid.yaml"), "--dry-run"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[1] == ["gda-ipd,lr=0.1", "0-4", "100", "new"]
    assert lines[4][0] == "gda-coin_two,hidden=32+32,lr=0.1"
    assert lines[10][0] == "lola-ipd,lookahead_lr=2.0,lr=0.3"
    assert lines[-1][:5] == ["Cells:", "10,", "with", "50", "seeds"]
    assert not Path("runs").exists()


@pytest.mark.parametrize(("name", "cells", "seeds"), [("ipd", 4, 10), ("slurm", 6, 8)])
def test_the_examples_are_accepted(name, cells, seeds):
    assert lm.sweep(EXAMPLES / f"{name}.yaml", dry_run=True)["seeds"].tolist() == [seeds] * cells


def test_a_grid_holds_numbers_however_spelled_and_lists_per_agent():
    table = lm.sweep(toy_sweep(grid={"model.lr": ["1e-1", [0.1, 0.2]]}), dry_run=True)
    assert table["cell"].tolist() == ["gda-pennies,lr=0.1", "gda-pennies,lr=0.1+0.2"]
    assert table["model.lr"].tolist() == [0.1, [0.1, 0.2]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"algorithms": ["gda", "lolla"]}, "Did you mean 'lola'"),
        ({"grid": {"model.learning_rate": [1, 2]}}, "Did you mean model.lr"),
        ({"grid": {"model.lr": [0.1, -1]}}, "gda on pennies, model.lr -1: model.lr"),
        ({"grid": {"model.lr": [0.1, "1e-1"]}}, "repeats the cell gda-pennies,lr=0.1"),
        ({"games": ["coin"], "grid": {"model.hidden": [32, 64]}}, r"brackets of its own, as in \[\[32\]"),
        ({"algorithms": ["gda", "iql", "lio"], "games": ["lq"]}, "(?s)^iql on lq: .*\nlio on lq: "),
        ({"seeds": 10**6}, "gda on pennies: seeds"),
        ({"grid": {"seed": [0, 2, 3]}}, "seed 3: it would train seed 3 again, as the cell gda-pennies,seed=2"),
        ({"settings": {"weights": "nowhere"}}, "no run at nowhere"),
        ({"settings": {"weights": "study.yaml"}}, "gda on pennies: study.yaml is not a whole checkpoint"),
        ({"settings": {"trainer.num_nodes": 2}}, "one node"),
    ],
)
def test_one_bad_cell_keeps_all_from_training(keys, message):
    with pytest.raises(lm.ConfigError, match=message):
        lm.sweep(toy_sweep(**keys))
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model.lr", "1"], "go in the file"),
        (["--workers", "0"], "error: workers"),
        (["--launcher", "slrum"], "Did you mean 'slurm'"),
        (["--detach"], "detach has no effect"),
        (["--out", "."], "neither empty nor a sweep's folder"),
        (["--out", "study.yaml/in"], "cannot create"),
    ],
)
def test_bad_usage_exits_with_2(flags, message, capsys):
    assert main(["sweep", toy_sweep(), *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_batch_that_cannot_fit_is_refused_with_the_file(monkeypatch):
    monkeypatch.setattr(capacity, "group_limits", lambda: [capacity.GIB])
    with pytest.raises(lm.ConfigError, match=r"gda on ipd: .*model\.num_envs"):
        statuses(toy_sweep({"model.num_envs": 1024}, games=["ipd"], seeds=4096))


def test_slurm_says_what_it_lacks(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(lm.ConfigError, match="sbatch is missing"):
        lm.sweep(toy_sweep(slurm={}))
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(lm.ConfigError, match=r"pip install 'lightning-marl\[slurm\]'"):
        lm.sweep(toy_sweep(), launcher="slurm")


def test_a_login_node_needs_no_gpu():
    assert statuses(toy_sweep({"trainer.accelerator": "cuda"}, slurm={})) == {"gda-pennies": "new"}


def test_a_file_alone_is_no_consent_and_its_paths_start_beside_it():
    Path("in").mkdir()
    Path("in/own.py").write_text(
        "import pathlib, lightning_marl as lm\npathlib.Path('imported').touch()\nclass Own(lm.GDA): pass\n"
    )
    for keys in ({"algorithms": ["own.py:Own"]}, {"settings": {"callbacks": ["own.py:Own"]}}):
        file = shutil.move(toy_sweep(**keys), "in/study.yaml")
        with pytest.raises(lm.ConfigError, match=r"--allow \S+/in/own.py"):
            statuses(file)
    assert not Path("imported").exists()
    with imports.consent_scope():
        imports.allow("in/own.py")
        (name,) = statuses(shutil.move(toy_sweep(algorithms=["own.py:Own"]), "in/study.yaml"))
    assert name.startswith("own-pennies")


def test_an_edited_file_never_passes_an_old_cell_off_as_its_own():
    held = {"lr.end": 0.01, "lr.steps": 6}
    toy_fit("gda", "pennies", held, seeds=2, out=CELL)
    assert statuses(toy_sweep(held)) == statuses(toy_sweep({"lr.end": "1e-2"})) == {"gda-pennies": "finished"}
    assert statuses(toy_sweep(held | {"checkpoint.every": 7, "wandb.name": "x"})) == {"gda-pennies": "finished"}
    assert statuses(toy_sweep(held | {"trainer.max_steps": 9})) == {"gda-pennies": "unfinished"}
    refused = {
        "model.num_envs was 8 and is now 4": held | {"model.num_envs": 4},
        "evaluation.episodes was 8 and is now 9": held | {"evaluation.episodes": 9},
        "opponents.agent_1 was None": held | {"opponents.agent_1": "uniform"},
        "lr.end was 0.01 and is now None": {},
        "must be above 6": held | {"trainer.max_steps": 4},
        "without stretching that schedule, set lr.steps: 6": {"lr.end": 0.01, "trainer.max_steps": 9},
    }
    for message, settings in refused.items():
        with pytest.raises(lm.ConfigError, match=f"(?s){CELL}: .*{message}"):
            lm.sweep(toy_sweep(settings))
    with pytest.raises(lm.ConfigError, match="seeds was 2 and is now 3"):
        lm.sweep(toy_sweep(held, seeds=3))
    with pytest.warns(UserWarning, match="no longer has 1 cell, kept but not reported: gda-pennies"):
        assert statuses(toy_sweep(grid={"model.lr": [1]})) == {"gda-pennies,lr=1.0": "new"}

    summary = RunFolder(CELL).summary
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"status": "running"}))
    assert statuses(toy_sweep(held)) == {"gda-pennies": "unfinished"}


def test_a_diverged_cell_follows_a_new_budget_so_that_it_is_counted_with_its_method():
    wild, longer, cell = {"model.lr": 1e20}, {"trainer.max_steps": 9}, OUT / "cells/gda-lq"
    with pytest.raises(lm.DivergedError):
        toy_fit("gda", "lq", wild, seeds=2, out=cell)
    assert statuses(toy_sweep(wild | longer, games=["lq"])) == {"gda-lq": "unfinished"}
    with pytest.raises(lm.DivergedError):
        lm.resume(cell, overrides=longer)
    assert statuses() == {"gda-lq": "diverged"}


@pytest.mark.parametrize(
    ("base", "asked", "expected"),
    [
        ({}, {}, [(1, None)] * 8),
        ({}, {"cells": 3}, [(1, None)] * 3),
        ({}, {"workers": 2}, [(1, None)] * 2),
        ({}, {"workers": 9}, [(1, None)] * 9),
        ({}, {"devices": 2}, [(1, None)] * 4),
        ({"OMP_NUM_THREADS": "4"}, {}, [(4, None)] * 2),
        ({}, {"gpus": 1}, [(1, "0")] * 4),
        ({}, {"gpus": 4}, [(1, "0"), (1, "1"), (1, "2"), (1, "3")] * 2),
        ({}, {"gpus": 2, "cores": 1}, [(1, "0"), (1, "1")]),
        ({}, {"gpus": 2, "workers": 3}, [(1, "0"), (1, "1"), (1, "0")]),
        ({}, {"gpus": 5, "devices": 2}, [(1, "0,1"), (1, "2,3")]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-c1,GPU-7e"}, {"gpus": 2}, [(1, "GPU-c1"), (1, "GPU-7e")] * 4),
    ],
)
def test_workers_share_the_cores_and_the_gpus(base, asked, expected):
    slots = share(base | {"KEPT": "1"}, **{"cells": 20, "workers": None, "devices": 1, "cores": 8, "gpus": 0} | asked)
    assert [(int(slot["OMP_NUM_THREADS"]), slot.get("CUDA_VISIBLE_DEVICES")) for slot in slots] == expected
    assert all(slot["KEPT"] == "1" for slot in slots)
