import re
import shlex
import sys
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl import callbacks, imports
from lightning_marl.cli import main

DOCS = Path(__file__).parents[1] / "docs"
API = (DOCS / "api.md").read_text()


def test_every_public_name_leads_to_what_it_says():
    assert [getattr(lm, name).__name__ for name in lm.__all__] == lm.__all__


def test_the_api_page_covers_every_public_name():
    quoted = " ".join(re.findall(r"`([^`\n]+)`", API))
    assert {*lm.__all__, *callbacks.__all__} <= set(re.findall(r"\w+", quoted))


@pytest.fixture
def guide(monkeypatch):
    """The guide's text, with its game saved as it says."""
    monkeypatch.setenv(imports.VARIABLE, "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = (DOCS / "extending.md").read_text()
    Path("guess.py").write_text(re.search(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[1])
    return text


def test_the_guides_game_trains_from_another_folder_by_its_commands(guide):
    for line in re.search(r"^```sh\n(.*?)^```", guide, re.MULTILINE | re.DOTALL)[1].splitlines():
        assert main(shlex.split(line)[1:]) == 0, line
    (seed,) = lm.load("runs/guess").summary["seeds"]
    assert seed["metrics"]["eval/team_return"] > 1.9  # guessing blindly earns 0.5


@pytest.mark.parametrize("command", ["check", "fit gda"])
def test_a_wrong_shape_gives_the_guides_error(guide, command, capsys):
    game = Path("guess.py")
    game.write_text(game.read_text().replace("Outcome(state, reward,", "Outcome(state, reward.sum(-1),"))
    assert main([*command.split(), "guess.py:Guess"]) == 2
    assert capsys.readouterr().err.replace(str(Path().resolve()), "/home/you") in guide
