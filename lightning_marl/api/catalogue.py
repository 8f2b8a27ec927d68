"""The algorithms, games and presets in conf/. Nothing here imports PyTorch."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any, Literal

import yaml

from lightning_marl import checks
from lightning_marl.errors import ConfigError

Flat = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    class_path: str
    settings: Flat


def flatten(settings: dict[str, Any]) -> Flat:
    """{"model": {"lr": 1}} to {"model.lr": 1}. Keys that are already dotted stay."""
    flat: Flat = {}
    for key, value in settings.items():
        section = isinstance(value, dict) and "." not in str(key)
        flat |= {f"{key}.{name}": inner for name, inner in value.items()} if section else {str(key): value}
    return flat


def nest(flat: Flat) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def import_class(class_path: str) -> Any:
    module, _, name = class_path.rpartition(".")
    return getattr(import_module(module), name)


@cache
def base() -> dict[str, Any]:
    return dict(yaml.safe_load(files("lightning_marl.conf").joinpath("base.yaml").read_bytes()))


@cache
def entries(kind: Literal["alg", "env"]) -> dict[str, Entry]:
    return {
        name: Entry(name, content.pop("description"), content.pop("class_path"), flatten(content))
        for name, content in _read(kind).items()
    }


def algorithm(name: str) -> Entry:
    return _find("algorithm", name, entries("alg"), entries("env"))


def game(name: str) -> Entry:
    return _find("game", name, entries("env"), entries("alg"))


def shipped_settings(algorithm_name: str, game_name: str) -> Flat:
    """The algorithm's file, the game's, then the presets for the pair, the most specific last."""
    matching = [
        (len(preset["algorithms"]) * len(preset["games"]), flatten(preset["settings"]))
        for preset in _read("preset").values()
        if algorithm_name in preset["algorithms"] and game_name in preset["games"]
    ]
    settings = algorithm(algorithm_name).settings | game(game_name).settings
    for _, preset_settings in sorted(matching, key=lambda pair: -pair[0]):
        settings |= preset_settings
    return settings


def _find(what: str, name: str, known: dict[str, Entry], other_kind: dict[str, Entry]) -> Entry:
    if name not in known:
        order = " The algorithm comes first, then the game." if name in other_kind else ""
        raise ConfigError(f"there is no {what} {name!r}.{order} {checks.suggestion(name, known)}")
    return known[name]


def _read(folder: str) -> dict[str, dict[str, Any]]:
    paths = sorted(files("lightning_marl.conf").joinpath(folder).iterdir(), key=lambda path: path.name)
    return {path.name[:-5]: yaml.safe_load(path.read_bytes()) for path in paths if path.name.endswith(".yaml")}
