"""Builds every shipped algorithm and game, and runs the README's commands and Python, on the installed package."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import lightning_marl
from lightning_marl.cli import main
from lightning_marl.settings import catalogue
from lightning_marl.settings.presets import presets
from lightning_marl.training.quiet import quiet_lightning
from lightning_marl.training.setups import setup_from

assert "site-packages" in lightning_marl.__file__, lightning_marl.__file__


def builds(algorithm: str, game: str) -> bool:
    try:
        setup_from(algorithm, game, (), {})
    except lightning_marl.ConfigError:  # the tests check that each refusal is a proper one
        return False
    return True


algorithms, games = catalogue.entries("alg"), catalogue.entries("env")
built_in = [name for name, entry in games.items() if ".adapters." not in entry.class_path]
shipped = Path(sys.argv[1]).with_name("conf")
for folder, installed in (("alg", algorithms), ("env", games)):
    assert set(installed) == {path.stem for path in (shipped / folder).glob("*.yaml")}, folder
assert len(presets()) == sum(path.read_text().count("\nsettings:") for path in (shipped / "preset").glob("*.yaml"))
with quiet_lightning():
    for algorithm in algorithms:
        assert any(builds(algorithm, game) for game in built_in), f"{algorithm} accepts no game"
    for game in built_in:
        assert any(builds(algorithm, game) for algorithm in algorithms), f"no algorithm accepts {game}"

readme = Path(sys.argv[1]).read_text()
commands = re.findall(r"^lightning-marl (.*)", readme, re.MULTILINE)
programs = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
assert commands
assert programs
shutil.copytree(shipped.with_name("examples"), "examples")
for command in commands:
    words = shlex.split(command, comments=True)
    if words[0] == "fit":
        words += ["--trainer.max_steps", "3" if "--resume" in words else "2"]
    if words[0] == "sweep":  # `make reproduce` trains it
        words += ["--dry_run"]
    assert main(words) == 0, command
for program in programs:
    exec(program)
