"""Where values come from: the forms of flags, presets that explain themselves, and the Trainer's own arguments."""

import inspect
import re
from pathlib import Path

import lightning
import pytest
import yaml

import lightning_marl as lm
from lightning_marl.cli import main
from lightning_marl.settings.catalogue import flatten
from lightning_marl.signatures import signature
from lightning_marl.training.setups import setup_from
from lightning_marl.training.trainer import build_trainer
from tests.toys import TOY, toy_fit


class Plain(lm.MAVPG):
    pass


class Shaping(lm.MAVPG):
    def __init__(self, game, lr: float = 0.25, **options):
        super().__init__(game, rule="lola", lr=lr, **options)


@pytest.fixture
def printed(capsys):
    def config(*words):
        assert main(["fit", *words, "--print_config"]) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return config


@pytest.mark.parametrize(
    "words",
    [
        ["model.lr=0.1", "model.rule=sos", "model.gamma=None"],
        ["+model.lr=0.1", "--model.rule", "sos"],
        ["--model={'lr': 0.1, 'rule': 'sos', 'gamma': None}"],
        ["--model", "{lr: 1e-1, rule: sos}"],
        ["model={lr: 0.5, rule: sos}", "model.lr=0.1"],
    ],
)
def test_every_form_of_a_flag_gives_the_same_run(words, printed):
    usual = printed("lola", "ipd", "--model.lr", "0.1", "--model.rule", "sos")
    assert yaml.safe_load(printed("lola", "ipd", *words)) == yaml.safe_load(usual)
    assert yaml.safe_load(usual)["model"]["lr"] == 0.1


def test_a_folder_with_an_equals_sign_is_no_flag():
    toy_fit(out="lr=0.1")
    assert main(["evaluate", "lr=0.1", "episodes=2"]) == 0


def test_a_search_drops_an_unused_option_with_a_warning(monkeypatch):
    with pytest.raises(lm.ConfigError, match=r"model\.sos_a"):
        setup_from("lola", "ipd", (), {"model.sos_a": 0.3})
    monkeypatch.setenv("WANDB_SWEEP_ID", "search")
    with pytest.warns(UserWarning, match=r"model\.sos_a"):
        assert setup_from("lola", "ipd", (), {"model.sos_a": 0.3}).settings["model"]["sos_a"] == 0.5


def test_the_printed_config_names_each_source_and_repeats_the_run(printed):
    Path("mine.yaml").write_text("seeds: 3")
    text = printed("lola", "ipd", "--config", "mine.yaml", "--model.lr", "0.1", "--wandb.name", "two\nlines")
    sources = dict(re.findall(r"(?m)^ *(\w+): .*  # (.*)$", text))
    expected = {"seeds": "mine.yaml", "rule": "conf/alg/lola.yaml", "horizon": "conf/env/ipd.yaml", "lr": "flag"}
    assert sources.items() >= (expected | {"lookahead_lr": "preset shaping-repeated"}).items()
    assert "sos_a" not in sources
    Path("printed.yaml").write_text(text)
    assert yaml.safe_load(printed("--config", "printed.yaml")) == yaml.safe_load(text)


def test_a_run_names_its_presets_in_one_line(capsys):
    toy_fit("lola", "ipd")
    assert capsys.readouterr().err.count("Presets: gradient-repeated, lola-repeated, shaping-repeated.") == 1
    toy_fit("lola", "ipd", {"preset": "none"})
    assert "Presets" not in capsys.readouterr().err


def test_without_presets_a_name_has_its_own_file_and_the_defaults(printed):
    model = yaml.safe_load(printed("lola", "ipd", "--preset", "none"))["model"]
    assert model == {name: signature(lm.MAVPG).options[name].default for name in model} | {"rule": "lola"}
    lineup = setup_from("lineup", "spread", (), {"preset": "none", "model.methods": ["iql"]})
    assert not lineup.presets
    assert setup_from("lineup", "spread", (), {"model.methods": ["iql"]}).presets


@pytest.mark.parametrize(("kind", "name", "game"), [(Plain, "mavpg", "coin"), (lm.IQL, "iql", "foraging")])
def test_a_class_has_the_presets_of_its_nearest_built_in_name(kind, name, game):
    own, usual = (setup_from(each, game, (), {}) for each in (kind, name))
    assert own.presets == usual.presets != []
    assert [own.settings[key] for key in ("model", "trainer")] == [usual.settings[key] for key in ("model", "trainer")]


def test_a_subclasss_constants_choose_its_presets_and_its_defaults_win():
    model = setup_from(Shaping, "ipd", (), {}).settings["model"]
    assert (model["lookahead_lr"], model["lr"]) == (2.0, 0.25)


def test_a_changed_default_leaves_a_saved_run_as_it_was(monkeypatch):
    run = toy_fit("lola", "ipd")
    for name, default in {"sos_a": 0.9, "entropy_coef": 0.5}.items():  # one is unused, and one acts
        option = signature(lm.MAVPG).options[name]
        monkeypatch.setitem(signature(lm.MAVPG).options, name, type(option)(option.hint, default))
    assert setup_from("lola", "ipd", (), {}).settings["model"]["entropy_coef"] == 0.5
    assert lm.resume(run.path, overrides={"trainer.max_steps": 8}).config["model"] == run._saved_settings["model"]
    assert len(lm.load(run.path).evaluate(2)) == 1


def test_every_argument_of_the_trainer_is_offered_or_refused_with_a_reason():
    setup = setup_from("gda", "pennies", (), {})
    keys = {f"trainer.{name}" for name in inspect.signature(lightning.Trainer).parameters}
    assert {key for key in (*setup.table, *setup.table.refused) if key.startswith("trainer.")} == keys | {
        "trainer.compile"
    }


def test_the_trainers_classes_are_built_from_lightnings_own_flags(printed):
    flags = "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor=eval/team_return --trainer.logger CSVLogger"
    flags += " --trainer.callbacks+=LearningRateMonitor --trainer.logger.name mine --trainer.profiler simple"
    Path("printed.yaml").write_text(printed("gda", "pennies", *flags.split(), "--trainer.devices", "auto"))
    trainer = build_trainer(setup_from(None, None, "printed.yaml", {"trainer.devices": 1}), Path("folder"))
    assert type(trainer) is lightning.Trainer
    assert trainer.early_stopping_callback.monitor == "eval/team_return"
    assert "LearningRateMonitor" in [type(each).__name__ for each in trainer.callbacks]
    assert (trainer.logger.log_dir, type(trainer.profiler).__name__) == ("folder/mine/version_0", "SimpleProfiler")


def test_the_root_of_new_run_folders_is_not_saved():
    run = lm.fit("gda", "pennies", overrides=TOY | {"trainer.default_root_dir": "elsewhere"})
    assert run.path.parent == Path("elsewhere/gda-pennies")
    assert "trainer.default_root_dir" not in flatten(run.config)


def test_an_edit_of_a_printed_config_that_cannot_act_is_not_dropped_in_silence(printed):
    Path("printed.yaml").write_text(printed("lola", "ipd").replace("sos_a: 0.5", "sos_a: 0.9"))
    with pytest.warns(UserWarning, match=r"model\.sos_a"):
        setup_from(None, None, "printed.yaml", {})


def test_a_name_that_no_longer_describes_its_method_says_so(capsys):
    flags = [f"--{key}={value}" for key, value in TOY.items()]
    assert main(["fit", "lola", "pennies", "--model.rule=cgd", *flags]) == 0
    assert "lola rule=cgd on pennies" in capsys.readouterr().out
