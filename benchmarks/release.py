"""The release that speed is compared with, taken from this repository's history."""

import compileall
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.turns import ROOT, Program

COMMIT = "05903f3"


def folder() -> Path:
    """Its files, compiled and laid out as installed. There, `python -m` runs its package and its own benchmarks."""
    home = ROOT / ".venv" / "releases" / COMMIT
    if not home.exists():
        archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=False)
        if archive.returncode:
            raise RuntimeError(f"this benchmark needs commit {COMMIT}. Run it in a full clone: git fetch --unshallow")
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            (files := Path(scratch, COMMIT)).mkdir()
            subprocess.run(["tar", "-x"], input=archive.stdout, cwd=files, check=True)
            for part in ("callbacks", "conf"):
                shutil.move(files / part, files / "lightning_marl" / part)
            compileall.compile_dir(files, ddir=home, quiet=1)
            files.rename(home)  # last, so that an interrupted attempt is made again
    return home


def training(algorithm: str, game: str, overrides: dict[str, object]) -> Program:
    """For `in_turn`: the release trains through its Trainer. The options must have the names that it knew."""
    arguments: dict[str, object] = {"work": "train", "algorithm": algorithm, "game": game, "overrides": overrides}
    return Program("benchmarks.ours", arguments, folder=folder())
