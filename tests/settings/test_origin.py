"""Users' code and saved runs are known by their content."""

import itertools
import shutil
import sys
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.settings import catalogue
from tests.toys import TOY, toy_fit

GAME = '''
import torch

import lightning_marl as lm
from prizes import prize

BONUS = 1.0


class Guess(lm.Game):
    """Pays for action 1."""

    def __init__(self):
        super().__init__(2, (1,), lm.Discrete(2), horizon=1)

    def reset(self, noise):
        return {"x": noise.new_zeros(noise.shape[:-1])}

    def step(self, state, action, noise):
        return lm.Outcome(state, prize(action.to(self.dtype)) + BONUS, state["x"] > 0)

    def observe(self, state):
        return state["x"][..., None, None].expand(*state["x"].shape, 2, 1)


class Naive(lm.GDA):
    rate = 1


class Crash(__import__("lightning").Callback):
    def on_train_batch_start(self, trainer, module, *_):
        assert module.iteration != 99
'''
PRIZES = "def prize(action):\n    return 2 * action\n\n\ndef other():\n    return 3\n"
CLASSES = ("mine.py:Naive", "mine.py:Guess")
CRASH = {"callbacks": ["mine.py:Crash"], "checkpoint.every": 1}


@pytest.fixture(autouse=True)
def own_files(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(GAME)
    Path("prizes.py").write_text(PRIZES)
    with imports.consent_scope():
        lm.allow("mine.py")
        yield
    restart()


def restart():
    """Forget the user's modules, as a new process would."""
    for name in [name for name in sys.modules if name in ("mine", "prizes", "renamed") or name.startswith("_file_")]:
        del sys.modules[name]


def edit(old, new):
    (file,) = (path for path in (Path("mine.py"), Path("prizes.py")) if old in path.read_text())
    file.write_text(file.read_text().replace(old, new))


def content(run):
    from lightning_marl.settings.origin import by_content

    return by_content(catalogue.flatten(run.config))


def sweep(settings=None, algorithms=("mine.py:Naive",), game="mine.py:Guess", **arguments):
    file = {"algorithms": list(algorithms), "games": [game], "settings": TOY | (settings or {})}
    return lm.sweep(file, out="study", **{"dry_run": True} | arguments)


def train_cell(settings=None, algorithm="mine.py:Naive", game="mine.py:Guess"):
    """As a sweep's worker would."""
    return toy_fit(algorithm, game, settings, out=sweep(settings, [algorithm], game)["path"][0])


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("BONUS = 1.0", "BONUS = 2.0", "game"),
        ("+ BONUS", "- BONUS", "game"),
        ("2 * action", "5 * action", "game"),
        ("rate = 1", "rate = 2", "algorithm"),
        ("(lm.GDA)", "(lm.PPO)", "algorithm"),
        ("!= 99", "!= 98", "callbacks"),
    ],
)
def test_a_sweep_refuses_cells_of_other_code(old, new, named):
    train_cell(CRASH)
    edit(old, new)
    with pytest.raises(lm.ConfigError, match=f"its {named} "):
        sweep(CRASH, ["mine.py:Naive", "ippo"])


def test_comments_layout_other_definitions_and_the_files_place_do_not_count():
    train_cell()
    edit("Pays for action 1.", "Another docstring.")
    edit("BONUS = 1.0", "import os\n\nBONUS = (  # a comment\n    1.0\n)\nUNUSED = 2")
    edit("return 3", "return 4")
    edit(
        "class Naive", "class Further(lm.PPO):\n    pass\n\n\nif __name__ == '__main__':\n    print(1)\n\n\nclass Naive"
    )
    assert list(sweep()["status"]) == ["finished"]
    restart()
    Path("elsewhere").mkdir()
    shutil.move("mine.py", "elsewhere/renamed.py")
    shutil.move("prizes.py", "elsewhere")
    lm.allow("elsewhere/renamed.py")
    moved = {"algorithms": ["elsewhere/renamed.py:Naive"], "game": "elsewhere/renamed.py:Guess"}
    assert list(sweep(**moved)["status"]) == ["finished"]
    assert list(sweep({"trainer.max_steps": 8}, **moved)["status"]) == ["unfinished"]


@pytest.mark.parametrize("key", ["opponents.agent_1", "weights"])
def test_a_sweep_knows_a_saved_run_by_its_weights(key):
    toy_fit("gda", out="other")
    train_cell({key: "other"}, "gda", "pennies")
    shutil.move("other", "moved")
    assert list(sweep({key: "moved"}, ["gda"], "pennies")["status"]) == ["finished"]
    toy_fit("gda", overrides={"model.lr": 0.123}, out="other")
    with pytest.raises(lm.ConfigError, match=key):
        sweep({key: "other"}, ["gda"], "pennies")


def test_a_run_records_the_code_that_its_process_runs():
    first = toy_fit(*CLASSES)
    edit("BONUS = 1.0", "BONUS = 2.0")
    stale = toy_fit(*CLASSES)
    restart()
    fresh = toy_fit(*CLASSES)
    for one, other in itertools.combinations((first, stale, fresh), 2):
        same_returns = one.metrics["eval/team_return"].equals(other.metrics["eval/team_return"])
        assert (content(one)["game"] == content(other)["game"]) == same_returns
        assert content(one)["algorithm"] == content(other)["algorithm"]
    assert content(first)["game"] != content(fresh)["game"]
    with pytest.warns(UserWarning, match="game has been edited"):
        lm.load(first.path).evaluate(episodes=4)


def test_a_crashed_run_goes_on_with_mended_code_and_is_marked():
    edit("!= 99", "!= 3")
    with pytest.raises(AssertionError):
        toy_fit(*CLASSES, CRASH, out="run")
    edit("!= 3", "!= 99")
    restart()
    with pytest.warns(UserWarning, match="edited at step 3"):
        run = lm.resume("run")
    unbroken = content(toy_fit(*CLASSES, CRASH))
    assert content(run) == unbroken | {"edited": "callbacks.Crash at step 3"}
    assert "edited" in content(lm.resume("run", overrides={"trainer.max_steps": 8}))
    assert content(lm.fit(config="run/config.yaml", overrides={"trainer.max_steps": 6})) == unbroken


def test_a_finished_run_does_not_pass_for_edited_code():
    before = toy_fit(*CLASSES, out="run").config
    edit("BONUS = 1.0", "BONUS = 2.0")
    restart()
    with pytest.raises(lm.ConfigError, match="its game"):
        toy_fit(*CLASSES, out="run", auto_resume=True)
    assert lm.load("run").config == before


@pytest.mark.system
def test_a_failed_cell_goes_on_with_mended_code():
    edit("!= 99", "!= 3")
    with pytest.raises(lm.RunError):
        sweep(CRASH, dry_run=False)
    edit("!= 3", "!= 99")
    cells = sweep(CRASH, dry_run=False)
    assert list(cells["status"]) == ["finished"]
    assert "edited" in content(lm.load(cells["path"][0]))
