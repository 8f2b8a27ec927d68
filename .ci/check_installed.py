"""Loads every shipped pair, and runs the README's commands and Python, on the installed package."""

import re
import shlex
import sys
from pathlib import Path

import lightning_marl
from lightning_marl.api import catalogue
from lightning_marl.api.request import setup_from
from lightning_marl.api.training import quiet_lightning
from lightning_marl.cli import main

assert "site-packages" in lightning_marl.__file__, lightning_marl.__file__

with quiet_lightning():
    for algorithm in catalogue.entries("alg"):
        for game in catalogue.entries("env"):
            setup_from(algorithm, game, (), {})

readme = Path(sys.argv[1]).read_text()
commands = re.findall(r"^lightning-marl (.*)", readme, re.MULTILINE)
programs = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
assert commands
assert programs
for command in commands:
    words = shlex.split(command, comments=True)
    if words[0] == "fit":
        words += ["--trainer.max_steps", "3" if "--resume" in words else "2"]
    assert main(words) == 0, command
for program in programs:
    exec(program)
