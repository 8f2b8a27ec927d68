"""What W&B leaves in a run's folder, and which W&B run it logs to. All of it is offline."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import lightning_marl as lm
from tests.callbacks.test_weights_and_biases import records
from tests.toys import TOY, StopAt, toy_fit

ROOT = Path(__file__).parents[2]
SCRIPT = """
from lightning.pytorch.loggers import WandbLogger

import lightning_marl as lm

first = lm.fit("gda", "pennies", out="runs/first", overrides={toy} | {{"recording.plots": True}})
lm.resume(first.path, overrides={{"trainer.max_steps": 8, "recording.plots": False}})
lm.fit("gda", {game!r}, out="runs/own", overrides={toy} | {{"wandb.log_model": True}})
opponent = {{"opponents.agent_1": str(first.path.absolute())}}
lm.fit("gda", "pennies", out="runs/against", overrides={toy} | opponent, loggers=[WandbLogger(log_model=True)])
lm.fit("gda", "coin", out="runs/drawn", overrides={toy} | {{"env.horizon": 6}})
"""


def starts(run):
    """The first record of each part."""
    parts = sorted(run.path.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.parent.name)
    return [next(each.run for each in records(part) if each.HasField("run")) for part in parts]


def content(folder):
    """Every byte below a folder, with the targets of its links."""
    return {
        path: os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.mark.system
def test_a_run_folder_holds_the_commit_and_nothing_of_the_machine(tmp_path):
    def git(words):
        return subprocess.check_output(["git", *words.split()], text=True).strip()

    git("init --quiet")
    git("remote add origin https://secret-token:x@git.invalid/secret-project.git")
    git("-c user.name=secret-name -c user.email=secret@mail.invalid commit --quiet --allow-empty --message first")
    slurm = {"SLURM_JOB_ACCOUNT": "secret-account", "SLURM_CLUSTER_NAME": "secret-cluster"}
    Path("train.py").write_text(SCRIPT.format(toy=TOY, game=f"{ROOT}/examples/my_game.py:PublicGoods"))
    subprocess.run([sys.executable, "train.py"], env=os.environ | slurm | {"WANDB_MODE": "offline"}, check=True)

    private = [b"secret", b"git.invalid", *map(os.fsencode, (tmp_path, ROOT, sys.prefix))]
    private += [host.encode() for host in [socket.gethostname()] if len(host) > 5]  # a shorter one occurs by chance
    # The settings of the other two have to name the user's file and run.
    files = content(Path("runs/first")) | content(Path("runs/own/wandb")) | content(Path("runs/against/wandb"))
    files |= content(Path("runs/drawn"))
    assert {".gif", ".png", ".ckpt"} <= {path.suffix for path in files if "wandb" in path.parts}
    (artifact,) = Path("runs/against/wandb").rglob("model.ckpt")
    assert lm.load(artifact).evaluate(8).equals(lm.load("runs/against").evaluate(8))
    assert [(path, word) for path, data in files.items() for word in private if word in data] == []
    assert [(each.git.commit, each.host) for each in starts(lm.load("runs/first"))] == [(git("rev-parse HEAD"), "")] * 2


def test_offline_parts_are_marked_as_one_history_and_the_printed_command_finds_them(monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    run = lm.resume(toy_fit(out="my run").path, overrides={"trainer.max_steps": 8})
    first, second = starts(run)
    assert (second.run_id, second.resume) == (first.run_id, True)
    line = next(line for line in capsys.readouterr().err.splitlines() if "wandb sync" in line)
    command = shlex.split(line.partition(": ")[2])
    listed = subprocess.run([*command, "--dry-run"], capture_output=True, text=True, check=True).stderr
    assert all(part.parent.name in listed for part in run.path.glob("wandb/*/*.wandb"))


def test_each_trial_of_an_agent_has_a_run_of_its_own(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_SWEEP_ID", "search")
    monkeypatch.setenv("WANDB_RUN_ID", "one")
    first, further = toy_fit(out="shared", auto_resume=True), toy_fit()
    monkeypatch.setenv("WANDB_RUN_ID", "two")
    with pytest.raises(lm.ConfigError, match="--out"):
        toy_fit(overrides={"trainer.max_steps": 8}, out="shared", auto_resume=True)
    second = toy_fit()
    for name in ("WANDB_SWEEP_ID", "WANDB_RUN_ID"):
        monkeypatch.delenv(name)
    lm.resume(first.path, overrides={"trainer.max_steps": 8})

    assert [(each.run_id, each.sweep_id) for each in starts(first)] == [("one", "search"), ("one", "")]
    assert [(each.run_id, each.sweep_id) for each in starts(second)] == [("two", "search")]
    assert starts(further)[0].run_id not in ("one", "two")


def test_a_stopped_run_does_not_end_as_complete(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    with pytest.raises(KeyboardInterrupt):
        toy_fit(out="run", callbacks=[StopAt(3, lambda: signal.raise_signal(signal.SIGTERM))])
    lm.resume("run")
    parts = sorted(Path("run").glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.parent.name)
    assert [each.exit.exit_code for part in parts for each in records(part) if each.HasField("exit")] == [143, 0]
