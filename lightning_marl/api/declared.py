"""Arguments typed as tuples or paths. Settings hold them as lists and text, and a constructor gets what it declared."""

import collections.abc
import operator
import types
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any, Union, get_args, get_origin

from jsonargparse._parameter_resolvers import get_signature_parameters

from lightning_marl.api.values import checked_value
from lightning_marl.errors import OptionError

UNIONS, LISTS = (Union, types.UnionType), (list, collections.abc.Sequence)


def stored_hint(hint: Any) -> Any:
    """The type in which settings hold a value of this one."""
    origin, parts = get_origin(hint), [stored_hint(part) for part in get_args(hint) if part is not ...]
    if origin in UNIONS:
        return reduce(operator.or_, parts)
    if origin in (tuple, *LISTS) and parts:
        return (list if origin is tuple else origin)[reduce(operator.or_, parts)]
    return str if hint is Path else hint


def stored_value(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(stored_value, value))
    return str(value) if isinstance(value, Path) else value


def as_declared(kind: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """A constructor's arguments from its settings."""
    hints = {} if kind.__module__.startswith("lightning_marl.") else _converted_hints(kind)
    return {name: _restored(name, value, hints[name]) if name in hints else value for name, value in options.items()}


@cache
def _converted_hints(kind: type) -> dict[str, Any]:
    hints = {parameter.name: parameter.annotation for parameter in get_signature_parameters(kind, None)}
    return {name: hint for name, hint in hints.items() if _is_converted(hint)}


def _is_converted(hint: object) -> bool:
    origin = get_origin(hint)
    return hint is Path or origin is tuple or (origin in (*UNIONS, *LISTS) and any(map(_is_converted, get_args(hint))))


def _restored(name: str, value: Any, hint: Any) -> Any:
    members = get_args(hint) if get_origin(hint) in UNIONS else (hint,)
    if isinstance(value, str) and Path in members:
        return Path(value).expanduser()
    for member in members if isinstance(value, list) else ():
        origin, parts = get_origin(member), get_args(member)
        if origin in LISTS and parts:
            return [_restored(name, item, parts[0]) for item in value]
        if origin is tuple and parts[1:] == (...,):
            return tuple(_restored(name, item, parts[0]) for item in value)
        if origin is tuple and len(parts) == len(value):
            items = (checked_value(name, item, stored_hint(part)) for item, part in zip(value, parts, strict=True))
            return tuple(_restored(name, item, part) for item, part in zip(items, parts, strict=True))
    for member in members if isinstance(value, list) else ():
        if get_origin(member) is tuple:
            raise OptionError(name, f"takes {len(get_args(member))} values; got {value}.")
    return value
