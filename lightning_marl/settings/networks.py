"""A user's networks among the settings, where `model.network` is a reference and `model.network.NAME` its option.

A line-up's entry holds the same keys, without `model.`. Nothing here imports PyTorch.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lightning_marl import imports
from lightning_marl.errors import ConfigError
from lightning_marl.settings.catalogue import Flat, flatten, is_reference
from lightning_marl.settings.files import parse_yaml
from lightning_marl.settings.flags import Flag, Pairs
from lightning_marl.settings.sources import Source

NAMES = "network", "critic_network"
KEYS = tuple(f"model.{name}" for name in NAMES)
METHODS = "model.methods"


def spread(pairs: Iterable[tuple[str, Any]], name: Callable[[Any], Any], prefix: str = "model.") -> Pairs:
    """With Lightning's `class_path` and `init_args` spelled out, and with `name` applied to each network's code."""
    result: Pairs = []
    for key, value in pairs:
        found = re.fullmatch(rf"({re.escape(prefix)}(?:{'|'.join(NAMES)}))(\.class_path|\.init_args)?(\..+)?", key)
        option, part, rest = found.groups("") if found else (key, "", "")
        if not found or rest:
            result.append((option + rest, _spread_entries(value, name) if key == METHODS else value))
            continue
        if isinstance(value, Flag) and value.startswith("{"):
            value = parse_yaml(value, f"--{key}")
        if isinstance(value, Mapping) and (part or value.keys() & {"class_path", "init_args"}):
            result += spread(((f"{key}.{inner}", each) for inner, each in value.items()), name, prefix)
        elif part != ".init_args":
            result.append((option, name(value) if callable(value) or _is_reference(value) else value))
        elif value is not None:
            raise ConfigError(f"{key} takes a mapping such as {{width: 32}}; got {value!r}.")
    return result


def gathered(options: Mapping[str, Any]) -> dict[str, Any]:
    """A model's settings as its constructor's arguments."""
    arguments = {key: value for key, value in options.items() if _network_of(f"model.{key}") is None}
    for name in NAMES:
        if own := {key.removeprefix(f"{name}."): x for key, x in options.items() if key.startswith(f"{name}.")}:
            arguments[name] = {"class_path": options.get(name), "init_args": own}
    return arguments


def passed(code: Any) -> str:
    """The reference of a constructor's argument. An object is consent, but text may have come from a file."""
    return imports.absolute(code) if isinstance(code, str) else typed(code)


def typed(code: Any) -> str:
    """The reference of a network that the user has named, which is consent."""
    return imports.named(code, any_callable=True)


def references(settings: Mapping[str, Any]) -> dict[str, str]:
    """The user's networks by their settings. One in a line-up's entry has a key such as model.methods.0.network."""
    named = {key: settings.get(key) for key in KEYS}
    for place, entry in enumerate(methods if isinstance(methods := settings.get(METHODS), list) else ()):
        named |= {f"{METHODS}.{place}.{name}": entry.get(name) for name in NAMES if isinstance(entry, Mapping)}
    return {key: str(value) for key, value in named.items() if _is_reference(value)}


def without_replaced(sources: Sequence[Source], final: Mapping[str, Any]) -> list[Source]:
    """A network takes its options with it, when the `final` settings name a class of another name."""

    def kept(values: Flat) -> Flat:
        gone = {key for key in KEYS if key in values and _label(values[key]) != _label(final.get(key))}
        return {key: value for key, value in values.items() if _network_of(key) not in gone}

    return [replace(source, values=kept(source.values)) for source in sources]


def without_orphans(settings: Flat) -> Flat:
    """Less the options of a network that was dropped."""
    return {key: x for key, x in settings.items() if (network := _network_of(key)) is None or settings.get(network)}


def _spread_entries(methods: Any, name: Callable[[Any], Any]) -> Any:
    if not re.search(r"network\b", str(methods)):
        return methods
    if isinstance(methods, Flag):
        methods = parse_yaml(methods if methods.startswith("[") else f"[{methods}]", f"--{METHODS}")
    if not isinstance(methods, list | tuple | Mapping):
        return methods
    entries = [methods] if isinstance(methods, Mapping) else methods
    return [dict(spread(flatten(dict(x)).items(), name, "")) if isinstance(x, Mapping) else x for x in entries]


def _network_of(key: str) -> str | None:
    return next((network for network in KEYS if key.startswith(f"{network}.")), None)


def _is_reference(value: object) -> bool:
    return isinstance(value, str) and is_reference(value)


def _label(network: object) -> str:
    return imports.label(str(network))
