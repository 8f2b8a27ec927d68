"""A user's classes in a file outside the package: their options, their runs, and the consent that these take."""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.cli import main
from lightning_marl.training.setups import setup_from
from tests.toys import TOY, plain_trainer, saved_state

EXAMPLES = Path(__file__).parents[2] / "examples"
FLAGS = [f"--{key}={value}" for key, value in TOY.items()]
OWN = '''
import lightning, numpy as np
from typing import Literal

class Shown(PublicGoods):
    def render(self, state):
        return np.full((8, 8, 3), 80 * int(state["added"].sum()), np.uint8)

class Tally(lightning.Callback):
    """Counts.

    Args:
        by: what each step adds.
    """

    def __init__(self, by: int = 1, unit: Literal["steps", "rounds"] = "steps"):
        self.by, self.total = by, 0

    def on_train_batch_end(self, trainer, *_):
        self.total += self.by
        with open(f"{trainer.default_root_dir}/tally-{trainer.global_rank}", "w") as file:
            file.write(str(self.total))

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]
'''
FIT = ["fit", "my.py:Prosocial", "my.py:Shown", "--callback", "my.py:Tally"]


@pytest.fixture(autouse=True)
def my(monkeypatch):
    monkeypatch.setenv(imports.VARIABLE, "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my.py").write_text((EXAMPLES / "my_game.py").read_text() + (EXAMPLES / "my_algorithm.py").read_text() + OWN)
    return Path("my.py").resolve()


def append(text):
    with Path("my.py").open("a") as file:
        file.write(text)


def test_typed_arguments_are_flags_in_help_and_in_the_config(my, capsys):
    assert main([*FIT, "--help"]) == 0
    out = capsys.readouterr().out
    assert "--model.care  (default: 0.7)\n      the weight of the others' rewards" in out
    assert "--env.growth  (default: 2.0)" in out
    assert "--Tally.by  (default: 1)\n      what each step adds.\n  --Tally.unit {steps,rounds}" in out
    assert main([*FIT, "--model.care=1e-1", "--env.num_agents=4", "--Tally.by=3", "--print_config"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["algorithm"], config["game"], config["callbacks"]) == (
        f"{my}:Prosocial",
        f"{my}:Shown",
        [f"{my}:Tally"],
    )
    assert (config["model"]["care"], config["env"]["num_agents"], config["Tally"]["by"]) == (0.1, 4, 3)


def test_a_run_is_used_from_another_folder_with_consent_and_refused_without(my, capsys, monkeypatch):
    assert main([*FIT, *FLAGS, "--Tally.by=2", "--trainer.max_steps=3"]) == 0
    (run,) = (str(path.resolve()) for path in Path("runs/Prosocial-Shown").iterdir())
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for words in (
        ["evaluate", run, "--episodes=4", "--env.growth=3"],
        ["play", run, "--episodes=1"],
        ["fit", "--config", f"{run}/config.yaml", "--trainer.max_steps=6", "--out=unbroken"],
        ["fit", "--resume", run, "--trainer.max_steps=6"],
        ["fit", "gda", "../my.py:Shown", "--opponents.agent_0", run, "--print_config"],
    ):
        if words[1] != "gda":
            assert main(words) == 2
            assert f"add --allow {my} " in capsys.readouterr().err
        assert main([*words, "--allow", "../my.py"]) == 0, capsys.readouterr().err
    assert Path("Prosocial-Shown-seed0.gif").exists()
    assert Path(run, "tally-0").read_text() == "12"
    assert_close(saved_state(lm.load(run)), saved_state(lm.load("unbroken")), rtol=0, atol=0)

    assert len(lm.load(run).metrics)  # records need no code
    with pytest.raises(lm.ConfigError, match=r"lightning_marl\.allow"):
        lm.load(run).policy()
    lm.allow(shutil.move(my, "my.py"))
    assert lm.load(run).policy().act({"agent_0": [0, 0, 0]})["agent_0"] in (0, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "trap.py:Anything", "game": "ipd"},
        {"algorithm": "gda", "game": "trap.py:Anything"},
        {"algorithm": "gda", "game": "ipd", "callbacks": ["trap.py:Anything"]},
        {"algorithm": "gda", "game": "ipd", "callbacks": "trap.py:Anything", "format": 1},
        {"algorithm": "gda", "game": "pettingzoo", "env": {"task": "trap.py:Anything"}},
    ],
)
def test_a_file_alone_imports_nothing_and_its_paths_start_at_its_folder(settings, capsys):
    Path("shared").mkdir()
    trap = Path("shared/trap.py").resolve()
    trap.write_text("open('sprung', 'w')")
    Path("shared/a.yaml").write_text(yaml.dump(settings))
    assert main(["fit", "--config", "shared/a.yaml"]) == 2
    assert f"--allow {trap} " in capsys.readouterr().err
    assert not Path("sprung").exists()
    assert main(["fit", "--config", "shared/a.yaml", "--allow=shared/trap.py"]) == 2
    assert "has no 'Anything'" in capsys.readouterr().err
    assert Path("sprung").exists()


def test_a_tasks_arguments_are_data_even_if_they_look_like_a_class(monkeypatch):
    Path("trap_module.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(".")
    arguments = {"N": {"class_path": "trap_module.Anything"}}
    Path("a.yaml").write_text(yaml.dump({"env": {"task": "mpe2.simple_spread_v4", "arguments": arguments}}))
    with pytest.raises(lm.ConfigError, match="TypeError"):
        lm.fit("gda", "pettingzoo", config="a.yaml")
    assert not Path("sprung").exists()


def test_a_stopped_run_is_continued_by_a_command_with_its_consent(my, capsys):
    append("""
import os, signal

class Stop(lightning.Callback):
    def on_train_batch_start(self, trainer, module, *_):
        if module.iteration == 1:
            os.kill(os.getpid(), signal.SIGTERM)
""")
    assert main(["fit", "gda", "my.py:Shown", "--callback=my.py:Stop", "--out=run", *FLAGS]) == 143
    _, *words = shlex.split(capsys.readouterr().err.partition("Continue with:")[2])
    assert words == ["fit", "--resume", "run", f"--allow={my}"]
    assert main(words) == 0


def test_one_refusal_names_every_file(capsys):
    Path("a.yaml").write_text("{algorithm: 'a.py:A', game: 'games.b:B', callbacks: ['c.py:C']}")
    assert main(["fit", "--config", "a.yaml"]) == 2
    assert (
        f"--allow {Path('a.py').resolve()} --allow games.b --allow {Path('c.py').resolve()} " in capsys.readouterr().err
    )


def test_classes_stand_for_their_references(my, monkeypatch):
    Path("installed_games").mkdir()
    shutil.copy(my, "installed_games/goods.py")
    monkeypatch.syspath_prepend(".")
    module = imports.load(imports.named("my.py"))
    from installed_games.goods import PublicGoods

    setup = setup_from(module.Prosocial, PublicGoods, (), {"callbacks": [module.Tally]})
    names = [setup.settings[key] for key in ("algorithm", "game", "callbacks")]
    assert names == [f"{my}:Prosocial", "installed_games.goods:PublicGoods", [f"{my}:Tally"]]
    assert (type(setup.model), type(setup.model.game)) == (module.Prosocial, PublicGoods)
    assert lm.make_game("installed_games.goods.PublicGoods", num_agents=5).num_agents == 5

    class Local(PublicGoods): ...

    assert lm.make_game(Local, growth=1.5).growth == 1.5


def test_a_subclass_inherits_the_options_that_it_passes_on():
    append("""
class Bold(lm.PPO):
    def __init__(self, game, *, nerve: float = 2.0, **rest):
        super().__init__(game, entropy_coef=0.1 * nerve, **rest)

class Steady(lm.GDA): ...
""")
    model = setup_from("my.py:Bold", "ipd", (), {"model.nerve": 3, "model.hidden": [4], "lr.end": 0}).model
    assert (model.option("entropy_coef"), list(model.networks.hidden)) == (pytest.approx(0.3), [4])
    with pytest.raises(lm.ConfigError, match=r"there is no option model\.entropy_coef"):
        setup_from("my.py:Bold", "ipd", (), {"model.entropy_coef": 1})
    assert setup_from("my.py:Steady", "ipd", (), {"model.optimizer": "sgd"}).settings["model"]["optimizer"] == "sgd"


@pytest.mark.system
def test_tuples_and_paths_reach_constructors_as_declared_in_a_run_and_after_it():
    append("""
from pathlib import Path
SEEN = []

class Board(PublicGoods):
    def __init__(self, size: tuple[int, int] = (1, 2), walls: list[tuple[int, float]] | None = None,
                 level: Path = Path("a.txt")):
        super().__init__()
        SEEN.append((size, walls, level))

class Deep(Prosocial):
    def __init__(self, game, widths: tuple[int, ...] = (), **rest):
        super().__init__(game, **rest)
        SEEN.append(widths)

class Note(lightning.Callback):
    def __init__(self, file: Path | None = None):
        SEEN.append(file)
""")
    flags = "--env.size 3,4 --env.walls [[1,0.5]] --model.widths 8 --callback my.py:Note --Note.file n.txt --out run"
    assert main(["fit", "my.py:Deep", "my.py:Board", *flags.split(), *FLAGS]) == 0
    lm.allow("my.py")
    seen, expected = imports.load("my.py").SEEN, [((3, 4), [(1, 0.5)], Path("a.txt")), (8,), Path("n.txt")]
    assert seen == expected
    seen.clear()
    assert lm.resume("run", overrides={"trainer.max_steps": 7}).config["env"]["size"] == [3, 4]
    assert seen == expected
    lm.load("run").evaluate(2, overrides={"env.level": Path("b.txt")})
    assert seen[-2:] == [((3, 4), [(1, 0.5)], Path("b.txt")), (8,)]


def test_a_saved_callback_can_be_left_out():
    saved = {"callbacks": ["gone.py:Tally"], "Tally.by": 2}
    assert not {"callbacks", "Tally"} & setup_from("gda", "ipd", (), {"callbacks": None}, saved).settings.keys()


def test_a_script_that_trains_on_import_is_told_to_guard_it():
    append("\nlm.fit(Prosocial, Shown)\n")
    with pytest.raises(lm.ConfigError, match="starts a run when it is imported"):
        lm.make_game("my.py:Shown")
    assert not Path("runs").exists()


def test_a_scripts_own_classes_are_found_again(my):
    append(f"\nif __name__ == '__main__':\n    lm.fit(Prosocial, Shown, out='run', overrides={TOY})\n")
    runpy.run_path(str(my), run_name="__main__")
    assert lm.load("run").config["game"] == f"{my}:Shown"
    assert len(lm.load("run").evaluate(4)) == 1


GAME = "\nclass Mine(PublicGoods):\n    def __init__(self, {}):\n        super().__init__()\n"
DECLARED = "\nclass Mine(PublicGoods):\n    def __init__(self):\n        lm.Game.__init__(self, {}, horizon=2)\n"
SHORT_REWARD = """
class Mine(PublicGoods):
    def step(self, state, action, noise):
        outcome = super().step(state, action, noise)
        return lm.Outcome(outcome.state, outcome.reward{}, outcome.terminated)
"""


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("", "gda none.py:Mine", "there is no file"),
        ("", "my.py:Shown my.py:Prosocial", "my.py:Shown is not a subclass of Algorithm"),
        ("", "gda ipd --callback my.py:Shown", "is not a subclass of Callback"),
        ("", "gda ipd --callback Tally", "Write your own as my.py:Name"),
        ("", "gda ipd --callback my.py:Tally --callback my.py:Tally", "the section Tally is taken"),
        ("", "gda ipd --callback my.py:Tally --Tally.unit step", "Did you mean 'steps'"),
        ("", "gda my.py:Shown --env.grwth 2", "Did you mean env.growth"),
        ("", "gda my.py:Shown --env.growth lots", "env.growth takes a number"),
        ("\nclass Mine(lm.Game): ...", "gda my.py:Mine", "must implement observe, reset, step"),
        (GAME.format("size=3"), "gda my.py:Mine", "the argument 'size' of Mine (/"),
        (GAME.format("size=3"), "gda my.py:Mine --help", "has no type, which an option needs"),
        (GAME.format("size: int"), "gda my.py:Mine", "env.size has no default"),
        (GAME.format("board: np.ndarray"), "gda my.py:Mine", "has the type numpy.ndarray"),
        (
            GAME.format("size: tuple[int, int] = (1, 2)"),
            "gda my.py:Mine --env.size 3",
            "env.size takes a list of 2 values",
        ),
        (
            GAME.format("size: tuple[int, float] = (1, 2)"),
            "gda my.py:Mine --env.size 3.5,4",
            "env.size takes a list of 2",
        ),
        (GAME.format("size: tuple[int, int]"), "gda my.py:Mine", "env.size has no default"),
        ("\nclass Mine: ...", "gda my.py:Mine", "is not a subclass of Game"),
        ("", "gda json:JSONDecoder", "through its adapter, as in: pettingzoo --env.task"),
        (GAME.format("size: slice = slice(3)"), "gda my.py:Mine --env.size 4", "env.size cannot be set"),
        (GAME.format("global_reward: bool = True"), "gda my.py:Mine", "which every game has"),
        (GAME.format("") + "        self.register_buffer('pay', torch.ones(2))", "gda my.py:Mine", "persistent=False"),
        (DECLARED.format("['a', 'a'], (2,), lm.Discrete(2)"), "gda my.py:Mine", "agents with different names"),
        (DECLARED.format("2, 2, lm.Discrete(2)"), "gda my.py:Mine", "takes a tuple such as (3,)"),
        (DECLARED.format("2, (2,), 2"), "gda my.py:Mine", "Box or Product, not int"),
        (SHORT_REWARD.format("[..., :2]"), "maddpg my.py:Mine", "reward has shape [5, 6, 2], but must have [5, 6, 3]"),
        (SHORT_REWARD.format(".float()"), "gda my.py:Mine --trainer.precision 64", "must have torch.float64"),
        ("\nclass Mine(Prosocial):\n    def __init__(self, game): ...", "my.py:Mine ipd", "seed, seeds and opponents"),
        ("\nclass Mine(Prosocial):\n    schedulable = ('heat',)", "my.py:Mine ipd --heat.end 0", "heat.end"),
    ],
)
def test_mistakes_are_explained_and_leave_nothing(text, words, message, capsys):
    append(text)
    assert main(["fit", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("None", "Mine.update must return a dictionary"),
        ("{'loss': 0.5}", "'loss' is 0.5, but must be a tensor"),
        ("{'loss': torch.zeros(())}", r"'loss' has shape \[\], but must be a tensor of shape \[4\] or \[4, 3\]"),
    ],
)
def test_metrics_of_the_wrong_form_are_named_in_the_first_iteration(result, message):
    append(f"\nclass Mine(Prosocial):\n    def update(self, batch):\n        return {result}\n")
    model = imports.load(imports.named("my.py:Mine"))(lm.make_game("my.py:Shown"), seeds=4, num_envs=1)
    with pytest.raises(lm.ConfigError, match=message):
        plain_trainer(1).fit(model)


def command(*words, cwd="."):
    environment = os.environ | {imports.VARIABLE: ""}
    program = [sys.executable, "-P", "-m", "lightning_marl", *words]
    return subprocess.run(program, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.system
def test_two_processes_train_a_users_classes_and_resume_elsewhere(my):
    """In a fresh interpreter, so that the user's file is the first to import the package's modules."""
    my.write_text(
        "from lightning_marl import *\nimport lightning_marl.callbacks, lightning_marl.cli\n" + my.read_text()
    )
    first = command(*FIT, *FLAGS, "--trainer.devices=2", "--out=run")
    assert first.returncode == 0, first.stderr
    resume = ["fit", "--resume", ".", "--trainer.max_steps=8"]
    second = command(*resume, "--allow=../my.py", cwd="run")
    assert second.returncode == 0, second.stderr
    assert [Path(f"run/tally-{rank}").read_text() for rank in range(2)] == ["8", "8"]
