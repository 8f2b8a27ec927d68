"""Typing the value that an option has anyway changes nothing."""

import inspect
import itertools

import pytest

from lightning_marl.cli.fit import options_help
from lightning_marl.errors import ConfigError
from lightning_marl.settings import catalogue
from lightning_marl.settings import presets as preset_files
from lightning_marl.settings.flags import Flag
from lightning_marl.training.setups import setup_from
from tests.toys import ALGORITHMS, GAMES, Painters, shipped_settings


def constructor_defaults(section, entry):
    """From the classes themselves, whereas the catalogue reads their source."""
    return {
        f"{section}.{name}": parameter.default
        for owner in reversed(catalogue.import_class(entry.class_path).__mro__)
        for name, parameter in inspect.signature(owner.__init__).parameters.items()
        if parameter.default is not parameter.empty
    }


def conditions(algorithm, game):
    """Each option that a preset of this pair asks about, with each value that it lists."""
    return {
        (key, value)
        for preset in preset_files.presets().values()
        if algorithm in preset["algorithms"] and game in preset.get("games", GAMES)
        for key, listed in (*preset.get("when", {}).items(), *preset.get("unless", {}).items())
        for value in listed
    }


def resolved(algorithm, game, defaults, chosen):
    return defaults | shipped_settings(algorithm, game, chosen) | chosen


def test_on_every_pair_typing_a_resolved_value_changes_nothing():
    models = {name: constructor_defaults("model", catalogue.algorithm(name)) for name in ALGORITHMS}
    games = {name: constructor_defaults("env", catalogue.game(name)) for name in GAMES}
    checked = 0
    for algorithm, game in itertools.product(ALGORITHMS, GAMES):
        defaults, listed = models[algorithm] | games[game], conditions(algorithm, game)
        for chosen in [{}, *({key: value} for key, value in listed)] if listed else ():
            untyped = resolved(algorithm, game, defaults, chosen)
            named = {key: untyped[key] for key, _ in listed if key in untyped}
            for typed in (named, *({key: value} for key, value in named.items())):
                assert resolved(algorithm, game, defaults, chosen | typed) == untyped, (algorithm, game, chosen, typed)
                checked += 1
    assert checked


def test_typing_the_default_rule_gives_the_same_run():
    usual = setup_from("mavpg", "soccer", (), {}).settings
    assert setup_from("mavpg", "soccer", (), {"model.rule": Flag(usual["model"]["rule"])}).settings == usual


def test_a_condition_sees_defaults_and_other_presets(monkeypatch):
    pair = {"algorithms": ["iql"], "games": ["coin"]}
    presets = {
        "default": pair | {"when": {"model.targets": ["simple"]}, "settings": {"model": {"tau": 0.5}}},
        "follower": pair | {"when": {"model.tau": [0.5]}, "settings": {"model": {"lr": 0.25}}},
    }
    monkeypatch.setattr(preset_files, "presets", presets.copy)
    assert shipped_settings("iql", "coin")["model.lr"] == 0.25
    assert "model.lr" not in shipped_settings("iql", "coin", {"model.targets": "double"})
    presets["default"]["unless"] = {"model.lr": [0.25]}
    with pytest.raises(ConfigError, match="presets"):
        shipped_settings("iql", "coin")


@pytest.mark.parametrize("game", GAMES)
def test_help_shows_the_defaults_of_every_game(game):
    assert "--env.global_reward" in options_help(["lio", game])


def test_a_preset_without_games_is_for_all_and_yields_to_others(monkeypatch):
    presets = {
        "all": {"algorithms": ["maddpg"], "when": {"model.twin_critics": [False]}, "settings": {"model": {"lr": 0.5}}},
        "one": {"algorithms": ["maddpg"], "games": ["coin"], "settings": {"model": {"lr": 0.25}}},
    }
    monkeypatch.setattr(preset_files, "presets", presets.copy)
    rates = [setup_from("maddpg", game, (), {}).settings["model"]["lr"] for game in ("coin", "ipd", Painters)]
    assert rates == [0.25, 0.5, 0.5]
