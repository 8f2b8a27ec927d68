"""The options of a class, as jsonargparse reads them from its constructor and its docstring."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, wraps
from pathlib import Path
from types import MappingProxyType, NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from jsonargparse._parameter_resolvers import get_signature_parameters

from lightning_marl.errors import OptionError
from lightning_marl.options import checked, members

T = TypeVar("T")
REQUIRED = inspect.Parameter.empty  # in place of a default
SCALARS = (bool, int, float, str, NoneType)


@dataclass(frozen=True)
class Option:
    hint: Any
    default: Any = None
    description: str = ""


@dataclass
class Signature:
    """A constructor's arguments, with those of its base classes that `**kwargs` passes on.

    Attributes:
        options: the arguments whose values a config file can hold.
        others: the rest, which take objects such as a game.
    """

    options: dict[str, Option] = field(default_factory=dict)
    others: dict[str, Option] = field(default_factory=dict)

    @property
    def arguments(self) -> dict[str, Option]:
        return self.options | self.others


class Configurable:
    """An object that remembers its constructor's arguments, and can name those that have no effect.

    Attributes:
        further_options: those that it was given beyond its signature, as a line-up is for its members.
    """

    further_options: Mapping[str, Option] = MappingProxyType({})

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if (init := vars(cls).get("__init__")) is None:
            return

        @wraps(init)
        def remembering(self: Any, /, *args: Any, **options: Any) -> None:
            by_position = dict(zip(list(inspect.signature(init).parameters)[1:], args, strict=False))
            vars(self).setdefault("_arguments", by_position | options)  # the outermost call comes first
            init(self, *args, **options)

        cls.__init__ = remembering  # type: ignore[assignment, method-assign]

    def unused_options(self) -> dict[str, str]:
        """The options that cannot act beside the others, each with the reason. `fit` refuses those that a user set.

        The object must behave as if they had their defaults.
        """
        return {}


def signature(kind: type) -> Signature:
    return _signature(kind)


@cache
def _signature(kind: type) -> Signature:
    found = Signature()
    for parameter in get_signature_parameters(kind, None):
        name, hint, default = parameter.name, parameter.annotation, parameter.default
        description = " ".join((parameter.doc or "").split())
        parts = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
        data = [part for part in parts if _is_data(part)]
        if set(data) - {NoneType} and not name.startswith("_") and (default is REQUIRED or _is_plain(default)):
            hint = Union[*data, *[NoneType] * (default is None)]
            found.options[name] = Option(hint, default if default is REQUIRED else plain(name, default), description)
        else:
            found.others[name] = Option(hint, default, description)
    return found


def declared_options(instance: Configurable) -> dict[str, Option]:
    return {**signature(type(instance)).options, **instance.further_options}


def options_of(instance: Configurable) -> dict[str, Any]:
    """The value of each option that it was built with, defaults included."""
    given = vars(instance).get("_arguments", {})
    return {name: given.get(name, option.default) for name, option in declared_options(instance).items()}


def construct(kind: type[T], /, *args: Any, **options: Any) -> T:
    """An instance from settings."""
    instance = kind(*args, **as_declared(kind, options))
    vars(instance)["_from_settings"] = True  # it may hold presets that do not act, which `refuse_unused` then accepts
    return instance


def as_declared(kind: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings hold lists and text where a constructor may declare tuples and paths."""
    options = dict(settings)
    for name, option in signature(kind).options.items():
        if name in options and _is_plain(options[name]) and options[name] is not None:
            is_usual = options[name] == option.default and not isinstance(option.default, str | list)
            value = options[name] if is_usual else checked(name, options[name], option.hint)
            options[name] = value.expanduser() if isinstance(value, Path) else value
    return options


def refuse_unused(instance: Configurable, among: Collection[str] | None = None) -> None:
    """For an object that was built in Python, where an argument that is passed on may not have been chosen."""
    if among is None and vars(instance).get("_from_settings"):
        return
    given, options = options_of(instance), declared_options(instance)
    for name, reason in instance.unused_options().items():
        option = name.partition(".")[0]
        is_set = option in (given if among is None else among) and given[option] is not None
        if is_set and (callable(given[option]) or plain(option, given[option]) != options[option].default):
            raise OptionError(name, f"has no effect: {reason}.")


def plain(option: str, value: Any) -> Any:
    """A value as config.yaml gives it back, and as a checkpoint can hold it."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {plain(option, name): plain(f"{option}.{name}", each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(option, each) for each in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str | Path):
        return str(value)
    if type(value) not in SCALARS:
        raise OptionError(
            option, f"cannot be a {type(value).__name__}, as a run saves only numbers, text, lists and mappings."
        )
    return value


def _is_data(hint: Any) -> bool:
    def is_data(member: Any) -> bool:
        origin, parts = get_origin(member), get_args(member)
        if origin in (list, tuple, Sequence, dict, Mapping):
            return bool(parts) and all(part in (..., object, Any) or _is_data(part) for part in parts)
        is_enum = isinstance(member, type) and issubclass(member, Enum)
        return _is_plain(parts) if origin is Literal else is_enum or member in (*SCALARS, Path)

    return all(map(is_data, members(hint)))


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return type(value) in SCALARS or isinstance(value, Path | Enum)


def plain_options(instance: Configurable) -> dict[str, Any]:
    """Those of its options that are numbers, text, lists and mappings."""
    options = {}
    for name, value in options_of(instance).items():
        with suppress(OptionError):
            options[name] = plain(name, value)
    return options


def without_paths(options: dict[str, Any]) -> dict[str, Any]:
    """Loggers may upload `hparams`, so an option that holds an absolute path is left out."""
    return {name: value for name, value in options.items() if "'/" not in repr(value)}
