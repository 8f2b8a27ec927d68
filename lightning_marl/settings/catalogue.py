"""The algorithms, games and presets in conf/, and users' classes by reference. Only those import PyTorch."""

import inspect
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import yaml

from lightning_marl import checks, imports
from lightning_marl.errors import ConfigError
from lightning_marl.settings.options import EVERY_GAME, documented_options

Flat = dict[str, Any]
BASES = {"algorithm": "lightning_marl.algorithms.base.Algorithm", "game": "lightning_marl.envs.game.Game"}
ADAPTER_ADVICE = "Another library's environment goes through its adapter, as in: pettingzoo --env.task my.py:MyEnv"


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
        part = {f"{key}.{name}": inner for name, inner in value.items()} if section else {str(key): value}
        for repeated in part.keys() & flat.keys():
            raise ConfigError(f"{repeated} is set twice.")
        flat |= part
    return flat


def nest(flat: Flat) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def import_class(class_path: str) -> Any:
    return imports.load(class_path, object)


def concrete_class(reference: str, base: type, advice: str = "") -> Any:
    kind = imports.load(reference, base, advice)
    if inspect.isabstract(kind):
        raise ConfigError(f"{reference} must implement {', '.join(sorted(kind.__abstractmethods__))}.")
    return kind


def is_outside(kind: object) -> bool:
    return not kind.__module__.startswith("lightning_marl.")


def is_reference(name: str) -> bool:
    return "." in name.strip(".") or ":" in name


def callback_reference(name: object) -> str:
    if not (isinstance(name, str) and is_reference(name)):
        raise ConfigError(f"callbacks takes classes, such as my.py:MyCallback; got {name!r}.")
    return name


def named(choice: Any) -> Any:
    """An algorithm, game or callback as the user named it, which for a class or a reference is consent."""
    is_code = isinstance(choice, type) or (isinstance(choice, str) and is_reference(choice))
    return imports.named(choice) if is_code else choice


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


def shipped_settings(algorithm_name: str, game_name: str, chosen: Flat | None = None) -> Flat:
    """The algorithm's file, the game's, then the presets that apply."""
    return _layered(algorithm_name, game_name, applied_presets(algorithm_name, game_name, chosen or {}))


def applied_presets(algorithm_name: str, game_name: str, chosen: Flat) -> list[str]:
    """Their names, the narrowest last.

    A preset's `when` and `unless` see the values that the run will have, so typing one of those changes nothing.
    Presets set some of these values, and so they are chosen again until the choice stands.
    """
    offered = [
        name
        for name, preset in presets().items()
        if algorithm_name in preset["algorithms"] and game_name in preset.get("games", [game_name])
    ]
    if not offered:
        return []
    offered.sort(key=_breadth, reverse=True)
    defaults = _defaults("model", algorithm(algorithm_name).class_path)
    if not is_reference(game_name):
        defaults = defaults | _defaults("env", game(game_name).class_path)
    tried: list[list[str]] = [[]]
    while True:
        values = defaults | _layered(algorithm_name, game_name, tried[-1]) | chosen
        applied = [name for name in offered if _applies(presets()[name], values)]
        if applied == tried[-1]:
            return applied
        if applied in tried:
            raise ConfigError(f"the presets of {algorithm_name} on {game_name} undo each other's conditions.")
        tried.append(applied)


@cache
def presets() -> dict[str, dict[str, Any]]:
    return _read("preset")


def _layered(algorithm_name: str, game_name: str, preset_names: list[str]) -> Flat:
    settings = algorithm(algorithm_name).settings | game(game_name).settings
    for name in preset_names:
        settings |= flatten(presets()[name]["settings"])
    return settings


def _applies(preset: dict[str, Any], values: Flat) -> bool:
    def holds(key: str, listed: list[object]) -> bool:
        value = values.get(key)
        return any(each in listed for each in (value if isinstance(value, list | tuple) else [value]))

    required = all(holds(*condition) for condition in preset.get("when", {}).items())
    return required and not any(holds(*condition) for condition in preset.get("unless", {}).items())


def _breadth(name: str) -> tuple[bool, int, int]:
    preset = presets()[name]
    conditions = len(preset.get("when", ())) + len(preset.get("unless", ()))
    return "games" not in preset, -conditions, len(preset["algorithms"]) * len(preset.get("games", [None]))


@cache
def _defaults(section: str, class_path: str) -> Flat:
    options = (*documented_options(class_path), *(EVERY_GAME if section == "env" else ()))
    return {f"{section}.{option.name}": option.default for option in options}


def _find(what: str, name: str, known: dict[str, Entry], other_kind: dict[str, Entry]) -> Entry:
    if is_reference(name):
        concrete_class(name, import_class(BASES[what]), ADAPTER_ADVICE * (what == "game"))
        return Entry(imports.label(name), "", name, {})
    if name not in known:
        order = " The algorithm comes first, then the game." if name in other_kind else ""
        raise ConfigError(f"there is no {what} {name!r}.{order} {checks.suggestion(name, known)}")
    return known[name]


def _read(folder: str) -> dict[str, dict[str, Any]]:
    paths = sorted(files("lightning_marl.conf").joinpath(folder).iterdir(), key=lambda path: path.name)
    return {path.name[:-5]: yaml.safe_load(path.read_bytes()) for path in paths if path.name.endswith(".yaml")}
