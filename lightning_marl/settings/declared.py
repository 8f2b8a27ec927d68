"""Arguments typed as tuples or paths. Settings hold them as lists and text, and a constructor gets what it declared."""

import collections.abc
import types
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Union, get_args, get_origin

from jsonargparse._parameter_resolvers import get_signature_parameters

from lightning_marl.errors import OptionError
from lightning_marl.settings.catalogue import is_outside
from lightning_marl.settings.values import checked_value

UNIONS, LISTS = (Union, types.UnionType), (list, collections.abc.Sequence)


def stored_hint(hint: Any) -> Any:
    """The type in which settings hold a value of this one."""
    if hint is Path or not _is_converted(hint):
        return str if hint is Path else hint
    any_part: Any = Union[tuple(stored_hint(part) for part in get_args(hint) if part is not ...)]  # noqa: UP007
    return any_part if get_origin(hint) in UNIONS else list[any_part]


def stored_value(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(stored_value, value))
    return str(value) if isinstance(value, Path) else value


def as_declared(kind: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """A constructor's arguments from its settings."""
    hints = _converted_hints(kind) if is_outside(kind) else {}
    return {name: _restored(name, value, hints[name]) if name in hints else value for name, value in options.items()}


@cache
def _converted_hints(kind: type) -> dict[str, Any]:
    hints = {parameter.name: parameter.annotation for parameter in get_signature_parameters(kind, None)}
    return {name: hint for name, hint in hints.items() if _is_converted(hint)}


def _is_converted(hint: object) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (*UNIONS, *LISTS):
        return any(map(_is_converted, parts))
    return hint is Path or (origin is tuple and bool(parts))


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
