"""The shipped settings of an algorithm on a game: their files in conf/, and the presets that apply."""

import ast
import inspect
import textwrap
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from lightning_marl.errors import ConfigError
from lightning_marl.settings import catalogue
from lightning_marl.settings.catalogue import Entry, Flat, flatten
from lightning_marl.settings.sources import Source
from lightning_marl.signatures import signature

PRESET = "preset "  # how the name of a preset's source begins


@cache
def presets() -> dict[str, dict[str, Any]]:
    """By name. A file holds a YAML document for each, and one without a `name` has the file's."""
    found = {}
    for path in sorted(files("lightning_marl.conf").joinpath("preset").iterdir(), key=lambda path: path.name):
        for preset in yaml.safe_load_all(path.read_bytes()) if path.name.endswith(".yaml") else ():
            found[preset.pop("name", path.name.removesuffix(".yaml"))] = preset
    return found


def shipped_sources(algorithm: str, game: str | None, chosen: Flat, take_presets: bool = True) -> list[Source]:
    """The algorithm's file, the game's, then the presets that apply, with the narrowest last.

    A preset's `when` and `unless` see the values that the run will have, so typing one of those changes nothing.
    Presets set some of these values, and so they are chosen again until the choice stands.
    """
    kind = catalogue.algorithm(algorithm).load()
    entry = _nearest_entry(kind) if catalogue.is_reference(algorithm) else catalogue.algorithm(algorithm)
    sources = [Source(f"conf/alg/{entry.name}.yaml", "shipped", entry.settings)] if entry else []
    defaults = _defaults("model", kind)
    if game is not None:
        sources.append(Source(f"conf/env/{game}.yaml", "shipped", catalogue.game(game).settings))
        defaults |= _defaults("env", catalogue.game(game).load())
    if entry is None:
        return sources
    own = [Source(kind.__name__, "shipped", _own_values(kind, entry.load()))]
    offered = {
        name: preset
        for name, preset in sorted(presets().items(), key=lambda item: _breadth(item[1]), reverse=True)
        if take_presets and entry.name in preset["algorithms"] and game in preset.get("games", [game])
    }
    tried: list[list[Source]] = [[]]
    while True:
        values = defaults | merged([*sources, *tried[-1], *own]) | chosen
        if values.get("model.network") is not None or values.get("model.policy") not in (None, "table", "linear"):
            values["model.policy"] = "mlp"  # To a condition, this stands for every neural network.
        applied = [
            Source(PRESET + name, "shipped", flatten(preset["settings"]))
            for name, preset in offered.items()
            if _applies(preset, values)
        ]
        if applied == tried[-1]:
            return [*sources, *applied, *own]
        if applied in tried:
            raise ConfigError(f"the presets of {algorithm} on {game} undo each other's conditions.")
        tried.append(applied)


def merged(sources: list[Source]) -> Flat:
    return {key: value for source in sources for key, value in source.values.items()}


def _applies(preset: dict[str, Any], values: Flat) -> bool:
    def holds(key: str, listed: list[object]) -> bool:
        value = values.get(key)
        return any(each in listed for each in (value if isinstance(value, list | tuple) else [value]))

    required = all(holds(*condition) for condition in preset.get("when", {}).items())
    return required and not any(holds(*condition) for condition in preset.get("unless", {}).items())


def _breadth(preset: dict[str, Any]) -> tuple[bool, int, int]:
    conditions = len(preset.get("when", ())) + len(preset.get("unless", ()))
    return "games" not in preset, -conditions, len(preset["algorithms"]) * len(preset.get("games", [None]))


def _defaults(section: str, kind: type) -> Flat:
    return {f"{section}.{name}": option.default for name, option in signature(kind).options.items()}


def _nearest_entry(kind: type) -> Entry | None:
    """That of a class's nearest built-in ancestor. Of its several names, the one that sets the fewest options."""
    for ancestor in kind.__mro__:
        path = f"{ancestor.__module__}.{ancestor.__name__}"
        if names := [entry for entry in catalogue.entries("alg").values() if entry.class_path == path]:
            return min(names, key=lambda entry: len(entry.settings))
    return None


def _own_values(kind: type, parent: type) -> Flat:
    """The defaults that a subclass declares, and the constants that it hands its parent. No preset changes those."""
    values: dict[str, object] = {}
    for owner in reversed(kind.__mro__[: kind.__mro__.index(parent)]):
        if (init := vars(owner).get("__init__")) is None:
            continue
        with suppress(OSError):  # a class from an interactive prompt has no source
            calls = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init))))
            for call in (each for each in calls if isinstance(each, ast.Call)):
                if ast.unparse(call.func).endswith(".__init__"):
                    values |= {str(x.arg): x.value.value for x in call.keywords if isinstance(x.value, ast.Constant)}
        declared = inspect.signature(init).parameters.keys() & signature(kind).options.keys()
        values |= {name: signature(kind).options[name].default for name in declared}
    return {f"model.{name}": value for name, value in values.items() if value is not inspect.Parameter.empty}
