"""A file cannot make a run write outside its folder, or use the network. No test here starts such a logger."""

from pathlib import Path

import pytest
import torch
import yaml

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.settings.catalogue import flatten
from lightning_marl.training.setups import setup_from
from tests.toys import TOY, toy_fit

OUTSIDE = {"class_path": "CSVLogger", "init_args": {"save_dir": "mine", "name": "", "version": "v"}}


@pytest.fixture(autouse=True)
def own_consent():
    with imports.consent_scope():
        yield


def written(settings):
    Path("file.yaml").write_text(yaml.safe_dump(settings))
    return "file.yaml"


def csv(**arguments):
    return {"class_path": "CSVLogger", "init_args": arguments}


@pytest.mark.parametrize(
    "logger",
    [
        OUTSIDE,
        csv(name="../../mine"),
        csv(name="a/../.."),
        csv(version="{here}/mine"),
        csv(name="~"),
        csv(name="$HOME"),
        csv(save_dir="memory://mine"),
        ["CSVLogger", OUTSIDE],
        {"class_path": "TensorBoardLogger", "init_args": {"sub_dir": "../../.."}},
        {"class_path": "TensorBoardLogger", "init_args": {"filename_suffix": "/../mine"}},
        "MLFlowLogger",
        "CometLogger",
        "LitLogger",
    ],
)
def test_a_files_logger_needs_consent_to_leave_the_folder(logger, tmp_path):
    logger = yaml.safe_load(yaml.safe_dump(logger).replace("{here}", str(tmp_path)))
    with pytest.raises(lm.ConfigError, match=r"--allow trainer\.logger"):
        setup_from("gda", "pennies", written({"trainer": {"logger": logger}}), {})


def test_a_logger_below_the_folder_needs_none():
    run = toy_fit(config=written({"trainer": {"logger": csv(name="logs/csv", version=3)}}))
    assert (run.path / "logs/csv/version_3/metrics.csv").exists()


def test_a_checkpoint_and_a_sweep_file_need_it_too_and_consent_works():
    checkpoint = torch.load(toy_fit().path / "checkpoints/last.ckpt", weights_only=True)
    checkpoint["lightning_marl"]["settings"]["trainer"]["logger"] = OUTSIDE
    torch.save(checkpoint, "given.ckpt")
    (table := Path("mine/v/metrics.csv")).parent.mkdir(parents=True)
    table.write_text("my own")
    sweep = {"algorithms": ["gda"], "games": ["pennies"], "settings": TOY | {"trainer.logger": OUTSIDE}}
    with pytest.raises(lm.ConfigError, match=r"trainer\.logger"):
        lm.resume("given.ckpt", overrides={"trainer.max_steps": 8})
    with pytest.raises(lm.ConfigError, match=r"trainer\.logger"):
        lm.sweep(written(sweep), dry_run=True)
    assert table.read_text() == "my own"
    lm.allow("trainer.logger")
    with pytest.warns(UserWarning, match="exists and is not empty"):
        lm.resume("given.ckpt", overrides={"trainer.max_steps": 8})
    assert "step" in table.read_text()


def test_typing_a_logger_is_consent_to_that_one_only():
    run = toy_fit(overrides={"trainer.logger": csv(save_dir="typed")})
    assert lm.resume(run.path, overrides={"trainer.max_steps": 8}).summary["steps"] == 8
    with pytest.raises(lm.ConfigError, match=r"trainer\.logger"):
        toy_fit(config=written({"trainer.logger": OUTSIDE}))


@pytest.mark.parametrize("extra", [{}, {"format": 2}])
def test_a_file_cannot_put_wandb_online(extra, monkeypatch):
    def mode(**overrides):
        return setup_from("gda", "pennies", file, overrides).settings["wandb"]["mode"]

    file = written({"wandb": {"mode": "online"}} | extra)
    with pytest.raises(lm.ConfigError, match=r"--allow wandb\.mode"):
        mode()
    assert mode(**{"wandb.mode": "offline"}) == "offline"
    with imports.consent_scope():
        assert mode(**{"wandb.mode": "online"}) == "online"
    with imports.consent_scope():
        lm.allow("wandb.mode")
        assert mode() == "online"
    monkeypatch.setenv("WANDB_MODE", "online")
    assert mode() == "online"


@pytest.mark.parametrize(
    "settings",
    [
        {"trainer.default_root_dir": "mine"},
        {"trainer.profiler": {"class_path": "SimpleProfiler", "init_args": {"dirpath": "mine"}}},
        {"trainer.profiler": {"class_path": "SimpleProfiler", "init_args": {"filename": "../../mine"}}},
        {"trainer.profiler": "trap.Anything"},
        {"trainer.callbacks": [{"class_path": "ModelCheckpoint", "init_args": {"dirpath": "mine"}}]},
        {"trainer.callbacks": [{"class_path": "ModelCheckpoint", "dict_kwargs": {"dirpath": "mine"}}]},
        {"trainer.callbacks": "trap.Anything"},
        {"trainer.callbacks": "{class_path: trap.Anything}"},
        {"trainer.logger": {"init_args": {"save_dir": "mine"}}},
        {"trainer.max_time": {"class_path": "trap.Anything"}},
        {"trainer.strategy": "trap.Anything"},
        {"trainer.accelerator": {"class_path": "trap.Anything"}},
        {"trainer.plugins": "trap.Anything"},
        {"trainer.model_registry": "mine"},
        {"callbacks": ["ModelCheckpoint"], "ModelCheckpoint.dirpath": "mine"},
        {"callbacks": ["OnExceptionCheckpoint"], "OnExceptionCheckpoint.dirpath": "mine"},
        {"callbacks": ["lightning_marl.callbacks.WeightsAndBiases"], "WeightsAndBiases.mode": "online"},
    ],
)
def test_no_other_argument_of_the_trainer_or_a_callback_acts_outside_by_itself(settings, monkeypatch):
    Path("trap.py").write_text("open('sprung', 'w')")
    monkeypatch.syspath_prepend(".")
    with pytest.raises(lm.ConfigError, match="|".join(settings)):
        setup_from("gda", "pennies", written(settings), {})
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"trainer.profiler": "simple", "trainer.max_time": {"minutes": 5}},
        {"trainer.callbacks": [{"class_path": "EarlyStopping", "init_args": {"monitor": "eval/team_return"}}]},
        {"callbacks": ["EarlyStopping"], "EarlyStopping.monitor": "eval/team_return"},
    ],
)
def test_what_stays_in_the_folder_needs_no_consent(settings):
    saved = flatten(setup_from("gda", "pennies", written(settings), {}).settings)
    assert {key: saved[key] for key in settings} == settings
