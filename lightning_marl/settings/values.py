"""Reading config files and flag values as people write them."""

import collections.abc
import re
import types
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import yaml
from jsonargparse import ArgumentError, ArgumentParser
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_marl import checks
from lightning_marl.errors import ConfigError
from lightning_marl.settings.catalogue import Flat, flatten, nest
from lightning_marl.upgrade import upgrade_settings

MAX_FILE_BYTES = 1_000_000
NOUNS: dict[object, str] = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
NOUNS |= {type(None): "null", dict: "a mapping such as {N: 4}", collections.abc.Callable: "a function"}
NULLS = ("null", "None", "none", "~")


class Typed(str):
    """A value as it stood on the command line."""


class _Loader(yaml.SafeLoader):
    """Reads 010 as ten, where YAML 1.1 has eight."""

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)


def read_config(path: Path) -> Flat:
    return flatten(upgrade_settings(read_yaml(path)))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over {MAX_FILE_BYTES:,} bytes, which no config file is.")
        _refuse_no_break_spaces(content, path)
        document = yaml.compose(content, yaml.SafeLoader)
        _refuse_repeats(document, path)
        settings = yaml.load(content, _Loader)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise ConfigError(f"line {line} of {path} is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"{path} is not YAML in UTF-8 or UTF-16: {str(error).splitlines()[0]}.") from error
    if not isinstance(settings, dict | None):
        raise ConfigError(f"{path} must hold lines like 'seeds: 4', not a {type(settings).__name__}.")
    return settings or {}


def _refuse_no_break_spaces(content: bytes, path: Path) -> None:
    """They come with text copied from a web page, and YAML would blame another line or an unknown key."""
    if found := re.search(rb"(?m)^ *(?:[\w.-]+:)?\xc2\xa0", content):
        line = content.count(b"\n", 0, found.start()) + 1
        raise ConfigError(f"line {line} of {path} has a no-break space. Replace it with a plain one.")


def _refuse_repeats(node: yaml.Node | None, path: Path) -> None:
    """YAML readers keep the last of two equal keys, which would drop a whole section without a word."""
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise ConfigError(f"line {key.start_mark.line + 1} of {path} repeats the key '{key.value}'.")
            seen.add(str(key.value))
            _refuse_repeats(value, path)


def is_text(hint: object) -> bool:
    """Whether an option holds free text, which is never interpolated."""
    items = [item for member in _members(hint) for item in (member, *get_args(member))]
    return any(str in _members(item) for item in items)


def interpolate(settings: Flat) -> Flat:
    """Resolve references such as ${model.lr}."""
    for key, value in settings.items():
        # A resolver could copy an environment variable into the saved and uploaded config.
        if re.search(r"\$\{[^}]*:", str(value)):
            raise ConfigError(f"{key} calls a resolver; only references such as ${{model.lr}} are allowed.")
    try:
        resolved = OmegaConf.to_container(DictConfig(nest(settings)), resolve=True)
    except OmegaConfBaseException as error:
        raise ConfigError(f"cannot resolve {error.full_key}: {str(error).splitlines()[0]}.") from error
    return flatten(resolved)  # type: ignore[arg-type]


def read_value(key: str, value: Any, hint: object, is_item: bool = False) -> Any:
    """The value as the type that `hint` asks for, wherever that is unambiguous."""
    members = _members(hint)
    if isinstance(value, Typed) and not value:  # a flag on its own
        if bool in members:
            return True
        raise ConfigError(f"--{key} needs a value.")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str) and "${" in value and not is_text(hint):
        return str(value)
    if isinstance(value, dict) and _is_mapping(hint):  # its owner reads it
        return _plain(key, value)
    if str in members:
        value = str(value) if isinstance(value, Path) else value
        if isinstance(value, Typed) and value in ("null", "~"):
            return None
        if isinstance(value, str | None):
            return value and str(value)
        raise ConfigError(f"{key} takes text, but {value!r} is a {type(value).__name__}. Put it in quotes.")
    item = next((get_args(each)[0] for each in members if get_origin(each) in (list, collections.abc.Sequence)), None)
    if isinstance(value, str):
        value = _parse(key, value, members, item)
        value = _plain(key, value) if _is_mapping(hint) else value
    if not (is_item or isinstance(value, list | tuple | None)) and all(map(_is_list_or_null, members)):
        value = [value]
    if isinstance(value, list | tuple) and item is not None:
        return [read_value(key, each, item, is_item=True) for each in value]
    if isinstance(value, float) and value.is_integer() and float not in members:
        return int(value)
    return value


def checked_value(key: str, value: Any, hint: Any) -> Any:
    """`read_value`, refused unless jsonargparse finds that it fits `hint`."""
    value = read_value(key, value, hint)
    if value is None and type(None) not in _members(hint):  # the parser lets null pass for any type
        raise ConfigError(_explain_type(key, value, hint))
    if _is_mapping(hint):  # its owner checks the entries; the parser would import a class that they name
        if not isinstance(value, dict | None):
            raise ConfigError(_explain_type(key, value, hint))
        return value
    if is_text(hint) and isinstance(value, str | list | None):
        return value  # the parser would read text as YAML again
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=hint)
    try:
        return parser.parse_object({"value": value}).value
    except ArgumentError as error:
        raise ConfigError(_explain_type(key, value, hint)) from error


def gather_entries(settings: Flat, hints: Mapping[str, object], usual: Mapping[str, Any] | None = None) -> Flat:
    """Move such keys as env.arguments.N into the mapping that their option holds, here or else in `usual`."""
    gathered = dict(settings)
    for key, value in settings.items():
        option, _, name = key.rpartition(".")
        if _is_mapping(hints.get(option)):
            entries = checked_value(option, gathered.get(option, (usual or {}).get(option)), hints[option])
            del gathered[key]
            entry = read_value(key, value, bool | object) if isinstance(value, Typed) else value
            gathered[option] = (entries or {}) | {name: _plain(key, entry)}
    return gathered


def read_flags(flags: Mapping[str, str], hints: Mapping[str, object]) -> dict[str, Any]:
    return {key: checked_value(key, Typed(text), hints[key]) for key, text in flags.items()}


def constructor_hints(kind: type) -> dict[str, Any]:
    """A class's options, with those of its base classes while `**kwargs` passes them on."""
    hints: dict[str, Any] = {}
    for init in (vars(owner)["__init__"] for owner in kind.__mro__ if "__init__" in vars(owner)):
        hints = get_type_hints(init) | hints
        if hints.pop("kwargs", None) is None:
            break
    return {name: hint for name, hint in hints.items() if name != "return"}


def _plain(key: str, value: Any) -> Any:
    """A mapping's content as config.yaml gives it back, and as a checkpoint can hold it."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {_plain(key, name): _plain(f"{key}.{name}", each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, each) for each in value]
    if isinstance(value, str | Path | date):  # YAML 1.1 reads 2030-01-31 as a date, and 1e-3 as text
        return float(text) if re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", text := str(value)) else text
    if type(value) not in (bool, int, float, type(None)):
        raise ConfigError(
            f"{key} cannot be a {type(value).__name__}, as a run saves only numbers, text, lists and mappings. "
            "Build it in a function of your own, and name that as the task."
        )
    return value


def _parse(key: str, text: str, members: tuple[Any, ...], item: object) -> Any:
    text = text.strip()
    if text in _choices(members):
        return str(text)
    if text in NULLS:
        return None
    if float in members and re.fullmatch(r"\d+,\d+", text):
        as_list = f", or [{text}] for a list" if item else ""
        raise ConfigError(f"{key} cannot be {text}: write {text.replace(',', '.')} for one number{as_list}.")
    if item is not None and "," in text and not text.startswith("["):
        text = f"[{text}]"
    if (item is str or (_choices(members) and text.isalpha())) and not text.startswith("["):
        return text
    for number in (int, float):  # YAML 1.1 reads 1e-3 as text and 010 as eight
        try:
            return number(text)
        except ValueError:
            continue
    try:
        # BaseLoader leaves a list's items as text, to be read by the same rules.
        return yaml.load(text, yaml.BaseLoader if text.startswith("[") and item is not None else yaml.SafeLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{key} cannot be read from {text!r}.") from error


def _explain_type(key: str, value: object, hint: object) -> str:
    members = _members(hint)
    choices = _choices(members)
    wrong = [each for each in (value if isinstance(value, list) else [value]) if str(each) not in choices]
    if choices and wrong:
        return f"{key} cannot be {wrong[0]!r}. {checks.suggestion(wrong[0], choices)}"
    return f"{key} takes {_describe(hint)}; got {value!r}."


def _describe(hint: object) -> str:
    def noun(member: Any) -> str:
        if get_origin(member) is Literal:
            return " or ".join(map(str, get_args(member)))
        if get_origin(member) in NOUNS:
            return NOUNS[get_origin(member)]
        return NOUNS.get(member) or f"a list of which each item is {_describe(get_args(member)[0])}"

    return ", or ".join(map(noun, _members(hint)))


def _members(hint: object) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def _choices(members: tuple[Any, ...]) -> list[str]:
    return [str(each) for member in members if get_origin(member) is Literal for each in get_args(member)]


def _is_mapping(hint: object) -> bool:
    return any(get_origin(member) is dict for member in _members(hint))


def _is_list_or_null(member: object) -> bool:
    return member is type(None) or get_origin(member) in (list, collections.abc.Sequence)
