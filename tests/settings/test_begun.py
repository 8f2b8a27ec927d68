"""A run that has begun keeps its values when presets change, and is refused only for what the user changed."""

from pathlib import Path

import pytest
import yaml
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.settings import presets as preset_files
from tests.toys import TOY, StopAt, saved_state, toy_fit

UNBOUNDED = {key: value for key, value in TOY.items() if key != "trainer.max_steps"}
LINEUP = {"model.methods": ["maddpg", "ddpg"], "model.hidden": [8], "model.batch_size": 8, "model.warmup_frames": 0}


@pytest.fixture
def release(monkeypatch):
    """Adds a preset that wins over all others, as an upgrade could."""

    def change(settings, algorithms=("gda",), game="pennies"):
        preset = {"algorithms": list(algorithms), "games": [game], "settings": settings}
        monkeypatch.setattr(preset_files, "presets", lambda: {"new": preset})

    return change


def sweep(settings, algorithm="gda", game="pennies"):
    return lm.sweep({"algorithms": [algorithm], "games": [game], "settings": settings}, out="study", dry_run=True)


def test_the_same_command_resumes_with_the_saved_values(release):
    def command(out, **arguments):
        return lm.fit("gda", "pennies", overrides=UNBOUNDED, out=out, auto_resume=True, **arguments)

    release({"model.lr": 0.3, "lr.end": 0.01, "trainer.max_steps": 6})
    unbroken = command("unbroken")
    with pytest.raises(ZeroDivisionError):
        command("run", callbacks=[StopAt(4, lambda: 1 / 0)])
    release({"model.lr": 0.02, "model.entropy_coef": 0.5, "trainer.max_steps": 9})
    resumed = command("run")
    assert resumed.config == unbroken.config
    assert_close(saved_state(resumed), saved_state(unbroken), rtol=0, atol=0)
    assert command("new").config["model"]["lr"] == 0.02


def test_a_cell_keeps_its_values_and_its_budget(release):
    release({"model.lr": 0.3, "trainer.max_steps": 6})
    lm.fit("gda", "pennies", overrides=UNBOUNDED, out=sweep(UNBOUNDED)["path"][0])
    release({"model.lr": 0.02, "lr.end": 0.01, "trainer.max_steps": 9})
    assert sweep(UNBOUNDED)[["status", "steps"]].to_numpy().tolist() == [["finished", 6]]
    assert list(sweep(UNBOUNDED | {"model.lr": 0.3})["status"]) == ["finished"]
    assert list(sweep(UNBOUNDED | {"trainer.max_steps": 8})["status"]) == ["unfinished"]


def test_a_line_up_keeps_its_entries(release):
    toy_fit("lineup", "max_of_two", LINEUP, out=sweep(TOY | LINEUP, "lineup", "max_of_two")["path"][0])
    release({"model.lr": 0.123}, ["maddpg", "ddpg"], "max_of_two")
    assert list(sweep(TOY | LINEUP, "lineup", "max_of_two")["status"]) == ["finished"]
    with pytest.raises(lm.ConfigError, match=r"model\.methods"):
        sweep(TOY | LINEUP | {"model.methods": ["ddpg", "maddpg"]}, "lineup", "max_of_two")


@pytest.mark.parametrize(
    ("settings", "option"),
    [
        ({"model.entropy_coef": 0.2}, "model.entropy_coef"),
        ({}, "model.entropy_coef"),
        ({"model.entropy_coef": 0.1, "model.lr": 0.02}, "model.lr"),
        ({"model.entropy_coef": 0.1, "opponents.agent_1": "uniform"}, "opponents.agent_1"),
    ],
)
def test_an_option_that_the_user_changes_adds_or_removes_is_refused(settings, option, release):
    release({"model.lr": 0.3})
    run = toy_fit("gda", overrides={"model.entropy_coef": 0.1}, out=sweep(TOY)["path"][0])
    release({"model.lr": 0.02})
    Path("file.yaml").write_text(yaml.safe_dump(TOY | settings))
    with pytest.raises(lm.ConfigError, match=f"{option} was"):
        sweep(TOY | settings)
    with pytest.raises(lm.ConfigError, match=f"{option} cannot change"):
        lm.fit("gda", "pennies", config="file.yaml", out=run.path, auto_resume=True)


def test_another_algorithm_is_named_as_the_difference():
    toy_fit("sos", out="run")
    with pytest.raises(lm.ConfigError, match="algorithm cannot change"):
        toy_fit("gda", out="run", auto_resume=True)
