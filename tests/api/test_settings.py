from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl.api import catalogue
from lightning_marl.api.options import documented_options
from lightning_marl.api.request import setup_from
from lightning_marl.api.values import Typed
from lightning_marl.runtime.run_folder import as_yaml
from tests.toys import ALGORITHMS, GAMES


def resolve(content=None, flags=None, algorithm="mavpg", game="coin"):
    if content is not None:
        Path("config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    overrides = {key: Typed(value) for key, value in (flags or {}).items()}
    return catalogue.flatten(setup_from(algorithm, game, () if content is None else "config.yaml", overrides).settings)


def test_later_layers_win():
    settings = resolve("model: {num_envs: 4, lr: 0.2}", {"model.lr": "0.1"}, "lola", "ipd")
    keys = ("model.gae_lambda", "model.rule", "env.horizon", "model.policy", "model.num_envs", "model.lr")
    assert [settings[key] for key in keys] == [0.95, "lola", 50, "table", 4, 0.1]
    assert resolve(algorithm="mavpg", game="imp")["model.lr"] == 0.02  # the narrower of two presets


PLAIN = "model:\n  lr: 0.001\ntrainer:\n  max_steps: 1000000\n"


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + PLAIN.encode(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("0.001", "1e-3").replace("1000000", "1e6"),
        PLAIN.replace("0.001", "'0.001'").replace("1000000", "1_000_000"),
        PLAIN.replace("1000000", "1000000.0") + "wandb:\n  # name: unused\n",
        "---\nmodel.lr: 1E-3\ntrainer.max_steps: 1.0e+6\n",
    ],
)
def test_yaml_as_people_save_it(content):
    assert resolve(content) == resolve(PLAIN) == resolve() | {"model.lr": 0.001, "trainer.max_steps": 10**6}


@pytest.mark.parametrize("content", ["", "\n# nothing yet\n", b"\xef\xbb\xbf"])
def test_an_empty_file_changes_nothing(content):
    assert resolve(content) == resolve()


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("model.rule", "lola,gda", ["lola", "gda"]),
        ("model.rule", "[lola, gda]", ["lola", "gda"]),
        ("model.lr", "[1e-3,0]", [0.001, 0]),
        ("model.hidden", "16", [16]),
        ("model.hidden", "[]", []),
        ("model.tabulate", "False", False),
        ("model.gamma", "None", None),
        ("model.standardize_advantages", "", True),
        ("model.critic_lr", "${model.lr}", 0.003),
        ("env.respawn", "none", "none"),
        ("env.penalty", "-3", -3),
        ("seed", "010", 10),
        ("trainer.precision", "64", 64),
        ("wandb.tags", "1e3,no", ["1e3", "no"]),
        ("wandb.tags", "solo", ["solo"]),
    ],
)
def test_flag_values(key, text, value):
    assert resolve(flags={key: text})[key] == value


@pytest.mark.parametrize("text", ["007", "1e3", "no", "a: [b", "${oc.env:HOME}", "${seed}", "[red]é # x", "???"])
def test_text_stays_text_through_the_saved_config(text):
    settings = resolve(flags={"wandb.name": text})
    assert settings["wandb.name"] == text
    assert resolve(as_yaml(catalogue.nest(settings))) == settings


def test_references_follow_later_overrides():
    assert resolve("model:\n  lookahead_lr: ${model.lr}", {"model.lr": "0.25"})["model.lookahead_lr"] == 0.25


def test_a_preset_value_left_idle_is_dropped_but_the_users_is_refused():
    assert resolve(flags={"model.rule": "gda"}, algorithm="lola", game="ipd")["model.lookahead_lr"] is None
    with pytest.raises(lm.ConfigError, match=r"model\.lookahead_lr has no effect"):
        resolve(flags={"model.rule": "gda", "model.lookahead_lr": "2"}, algorithm="lola", game="ipd")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model:\n  lr: 1\nmodel:\n  gamma: 1", "line 3 of config.yaml repeats the key 'model'"),
        ("model:\n\tlr: 1", "line 2 of config.yaml"),
        ("- 1", "not a list"),
        ("model: 3", "model is a section"),
        ("model: {lr: null}", "model.lr takes a number"),
        ("model: {lr: .nan}", "model.lr must be a finite number"),
        ("model: {lr: true}", "model.lr takes a number"),
        ("seeds: 2.5", "seeds takes a whole number"),
        ("seeds: ${oc.env:HOME}", "calls a resolver"),
        ("seeds: ${nowhere}", "cannot resolve seeds"),
        ("seeds: ${", "seeds"),
        ("wandb: {name: 12}", "Put it in quotes"),
        ("algorithm: gda", "the config is for the algorithm 'gda'"),
        ("format: 99", "format 99"),
        ("seeds: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("trainer: {logger: {class_path: this.Zen}}", "trainer.logger cannot be 'this.Zen'"),
        ("model: {class_path: this.Zen}", "no option model.class_path"),
        (b"seeds: \xff\xfe\x00", "not YAML in UTF-8"),
    ],
)
def test_bad_files(content, message):
    with pytest.raises(lm.ConfigError, match=message):
        resolve(content)


def test_presets_name_real_pairs_and_leave_the_games_alone():
    for preset in catalogue.presets().values():
        assert set(preset["algorithms"]) <= set(ALGORITHMS)
        assert set(preset["games"]) <= set(GAMES)
        assert set(preset["settings"].get("env", {})) <= {"actions"}


@pytest.mark.parametrize(("algorithm", "game"), [("mavpg", "coin"), ("gda", "matrix")])
def test_help_describes_exactly_the_options_that_exist(algorithm, game):
    settings = catalogue.nest(resolve(algorithm=algorithm, game=game))
    classes = {"model": catalogue.algorithm(algorithm).class_path, "env": catalogue.game(game).class_path}
    classes |= {"trainer": "lightning_marl.runtime.trainer.Trainer", "lr": catalogue.base()["schedule"]}
    for section, class_path in (classes | catalogue.base()["callbacks"]).items():
        assert {option.name for option in documented_options(class_path)} == set(settings.get(section, ()))
