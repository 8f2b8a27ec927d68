"""`--out` never replaces a run's own files."""

import shutil
from pathlib import Path

import pytest

from tests.cli.saved_runs import command, saved_run


@pytest.mark.parametrize(
    ("words", "victim"),
    [
        ("evaluate run --out run/checkpoints/last.ckpt", "checkpoints/last.ckpt"),
        ("evaluate run/checkpoints/last.ckpt --out run/summary.json", "summary.json"),
        ("play run --episodes 1 --out run/gifs/kept.gif", "gifs/kept.gif"),
    ],
)
def test_a_runs_own_file_is_refused(words, victim, tmp_path_factory, capsys):
    shutil.copytree(saved_run("table", tmp_path_factory), "run")
    Path("run/gifs").mkdir(exist_ok=True)
    Path("run/gifs/kept.gif").write_bytes(b"GIF")
    before = Path("run", victim).read_bytes()
    assert "out" in command(capsys, words, status=2).err
    assert Path("run", victim).read_bytes() == before


def test_a_new_file_may_join_the_run(tmp_path_factory, capsys):
    shutil.copytree(saved_run("table", tmp_path_factory), "run")
    command(capsys, "evaluate run --episodes 2 --out run/scores.json")
    assert Path("run/scores.json").exists()
