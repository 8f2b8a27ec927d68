"""The options of a user's class, read from its constructor. Those of the package's own are in `options`."""

import collections.abc
import inspect
import types
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin

from jsonargparse._parameter_resolvers import get_signature_parameters

from lightning_marl.errors import ConfigError
from lightning_marl.settings.declared import stored_hint, stored_value
from lightning_marl.settings.options import REQUIRED, SUPPLIED, Option

SCALARS = (bool, int, float, str, type(None))
TYPES = "bool, int, float, str, Path, Literal, None, and their lists, tuples and unions (text with None alone)"


@dataclass
class Signature:
    """A constructor's arguments, with those of its base classes that `**kwargs` passes on.

    Attributes:
        fixed: why each argument that settings cannot hold keeps its default.
        converted: the options that settings hold in another type than the one declared.
    """

    options: list[Option] = field(default_factory=list)
    hints: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)
    converted: list[Option] = field(default_factory=list)


@cache
def signature(kind: type, section: str) -> Signature:
    """Refuses a constructor that a run could not call."""
    found, parameters = Signature(), get_signature_parameters(kind, None)
    supplied = SUPPLIED.get(section, set())
    if section == "model":
        _require_run_arguments(kind, [parameter.name for parameter in parameters])
    for parameter in parameters:
        name, hint = parameter.name, parameter.annotation
        default = REQUIRED if parameter.default is inspect.Parameter.empty else parameter.default
        if name in supplied or (name.startswith("_") and default is not REQUIRED):
            continue
        argument = (
            f"the argument {name!r} of {_located(parameter.parent if isinstance(parameter.parent, type) else kind)}"
        )
        if hint is inspect.Parameter.empty:
            guess = type(default).__name__ if type(default) in SCALARS[:-1] else "int"
            raise ConfigError(f"{argument} has no type, which an option needs. Annotate it, as in {name}: {guess}.")
        stored, usual = stored_hint(hint), stored_value(default)
        if _is_settable(stored) and (default is REQUIRED or _is_plain(usual)):
            found.hints[name] = stored | None if default is None else stored
            found.options.append(Option(name, usual, _choices(stored), " ".join((parameter.doc or "").split())))
            if stored != hint:
                found.converted.append(found.options[-1])
            continue
        problem = f"the default {default!r}" if _is_settable(stored) else f"the type {inspect.formatannotation(hint)}"
        found.fixed[name] = f"{argument} has {problem}, and settings hold only {TYPES}."
        if default is REQUIRED:
            raise ConfigError(f"{found.fixed[name]} Change its type, or give it a default.")
    return found


def _require_run_arguments(kind: type, names: list[str]) -> None:
    if names[:1] != ["game"] or not {"seed", "seeds", "opponents"} <= set(names):
        raise ConfigError(
            f"the constructor of {_located(kind)} must take game first, and then seed, seeds and opponents, "
            "by name or in **kwargs that it passes to its base class."
        )


def _located(kind: type) -> str:
    code = getattr(kind.__init__, "__code__", None)  # type: ignore[misc]
    return kind.__name__ + (f" ({code.co_filename}, line {code.co_firstlineno})" if code else "")


def _is_settable(hint: object) -> bool:
    if get_origin(hint) is Literal:
        return _is_plain(get_args(hint))
    if str in get_args(hint) and set(get_args(hint)) - {str, type(None)}:
        return False  # a flag could not say which is meant
    if get_origin(hint) in (Union, types.UnionType, list, collections.abc.Sequence):
        return bool(get_args(hint)) and all(map(_is_settable, get_args(hint)))
    return hint in SCALARS


def _is_plain(value: object) -> bool:
    """Whether config.yaml and a checkpoint can hold it."""
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else type(value) in SCALARS


def _choices(hint: object) -> tuple[object, ...]:
    return get_args(hint) if get_origin(hint) is Literal else next(filter(None, map(_choices, get_args(hint))), ())
