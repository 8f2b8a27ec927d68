"""Importing code by name, and the consent that it takes. Nothing here imports PyTorch.

A reference is `path/file.py:name`, `package.module:name`, `package.module.Name`, or a file or module alone.
A class or a network's factory from a notebook or a function has no such name, and its reference holds in one process.
Consent is kept in an environment variable, so that child processes inherit it.
"""

import hashlib
import json
import os
import re
import secrets
import shlex
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module, invalidate_caches
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

import lightning_marl
from lightning_marl.errors import ConfigError, suggestion

VARIABLE = "LIGHTNING_MARL_ALLOW"
# Not TorchRL, whose wrappers import or launch what their arguments name.
ALLOWLIST = ("lightning_marl", "mpe2", "pettingzoo", "vmas", "lbforaging", "rware")
FACTORY = "parallel_env"  # the one function that needs no consent, as a function's kind cannot be checked
_under_way = ContextVar("under_way", default="")
_used: set[str] = set()
_module_names: dict[Path, str] = {}
LOCAL = "_local_"  # begins the made-up module of a class that cannot be imported
_local_classes: dict[str, Callable[..., Any]] = {}  # by reference, or by name for those that `allow` was given


def allow(*targets: str | os.PathLike[str] | Callable[..., Any]) -> None:
    """Let config files and saved runs use these files, modules or programs, in this process and its children.

    A package's name covers its modules. A class or a function stands in for a run's local one of that name.
    """
    allowed = _allowed()
    for target in targets:
        if callable(target):
            _local_classes[_local_name(target)], target = target, named(target, any_callable=True)
        if not isinstance(target, str | os.PathLike) or not os.fspath(target) or "\0" in os.fspath(target):
            raise ConfigError(f"allow takes a class, or the name of a file, a module or a program; got {target!r}.")
        place = _split(os.fspath(target))[0]
        # A word such as build.x86_64 could be either.
        allowed += [str(_resolved(place)), *[place] * (isinstance(target, str) and _is_module(place))]
    os.environ[VARIABLE] = shlex.join(dict.fromkeys(allowed))


@contextmanager
def consent_scope() -> Iterator[None]:
    """Consent that is given inside ends with it."""
    before = os.environ.get(VARIABLE, "")
    try:
        yield
    finally:
        os.environ[VARIABLE] = before
        _used.clear()


def named(target: str | Callable[..., Any], any_callable: bool = False) -> str:
    """Take the user's own naming of code as consent. Returns a reference that holds from any folder.

    Code that cannot be imported must be a class, unless `any_callable` is set.
    """
    local = any_callable or isinstance(target, type)
    allow(reference := absolute(target) if isinstance(target, str) else _reference_to(target, local))
    return reference


def reference_to(target: str | Callable[..., Any], folder: Path = Path()) -> str:
    return absolute(target, folder) if isinstance(target, str) else _reference_to(target)


def used() -> list[str]:
    """The targets that have needed consent so far, as --allow takes them."""
    return sorted(_used)


def require_consent(*targets: str | Path, factories: Iterable[str] = ()) -> None:
    """Refuse the references that are neither allowlisted nor allowed, all at once. Give a program as a `Path`.

    The allowlist does not cover `factories`, which are called whatever they turn out to be.
    """
    references = [each for each in targets if isinstance(each, str)]
    listed = [each for each in references if is_local(each) or _within(_dotted(each), ALLOWLIST, public=True)]
    needed = [each for each in targets if each not in listed] + [each for each in factories if not is_local(each)]
    _use_consent([each if isinstance(each, Path) else _relocated(each) for each in needed])


def require_consent_to(option: str, value: object, typed: bool, effect: str) -> None:
    """Refuse a setting that acts outside the run's folder, unless the user has `typed` it or allowed the option.

    Typing is consent to that one value.
    """
    this_value = f"{option}={hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]}"
    if typed:
        os.environ[VARIABLE] = shlex.join(dict.fromkeys([*_allowed(), this_value]))
    if not {option, this_value}.intersection(_allowed()):
        raise ConfigError(
            f"{option} {effect}, which a config file or a saved run cannot ask for by itself. If you trust it, add "
            f"--allow {option} (in Python: lightning_marl.allow({option!r})); or else set --{option} null."
        )
    _used.add(option)


def load(reference: str, kind: type | None = None, advice: str = "") -> Any:
    """The module or object that `reference` names, which must be a subclass of `kind` if that is given.

    Without consent, a class loads only if `kind` is given. `advice` ends the refusal of another kind.
    """
    place, name = _split(reference)
    if not (is_file(place) or _is_module(place)) or not (name is None or name.isidentifier()):
        raise ConfigError(f"{reference!r} does not name code. Write path/file.py:Name or package.module:Name.")
    if is_local(reference):
        return _local_class(reference, kind)
    reference = _relocated(reference)
    require_consent(reference)
    module, name = (_import_file(_resolved(_split(reference)[0])), name) if is_file(place) else _import(place, name)
    if name is not None and not hasattr(module, name):
        raise ConfigError(f"{place.removesuffix(f'.{name}')} has no {name!r}. {_choices(module, kind, name)}".rstrip())
    found = module if name is None else getattr(module, name)
    if kind is not None and not (isinstance(found, type) and issubclass(found, kind)):
        problem = "is not a subclass" if name else f"names no class. Write {place}:Name, for a subclass"
        raise ConfigError(f"{reference} {problem} of {kind.__name__}. {_choices(module, kind, name) or advice}".strip())
    # An allowlisted module's attributes include all that it has imported.
    if isinstance(found, ModuleType):
        trusted = _within(found.__name__, ALLOWLIST, public=True)
    else:
        trusted = (kind is not None or name == FACTORY) and _within(getattr(found, "__module__", ""), ALLOWLIST)
    if not trusted:
        _use_consent([reference])
    return found


def source_of(reference: str) -> tuple[Path, str | None] | None:
    """The Python file behind a reference, and the name in it. It imports nothing, so a module must be imported."""
    place, name = _split(_relocated(reference))
    if not is_file(place):
        if place not in sys.modules and name is None:
            place, _, name = place.rpartition(".")
        place = getattr(sys.modules.get(place), "__file__", None) or ""
    if not (place.endswith(".py") and os.access(_resolved(place), os.F_OK)):
        return None
    return _resolved(place), name if name and name.isidentifier() else None


def loaded(path: Path) -> ModuleType | None:
    """The module that this process has imported from a file."""
    # PyTorch brings thousands of modules, so the name that the file had last time is tried first.
    for name in (_module_names.get(path, ""), *sys.modules):
        module = sys.modules.get(name)
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str) and file.endswith(path.name) and _resolved(file) == path:
            _module_names[path] = name
            return module
    return None


def is_file(reference: str) -> bool:
    return _split(reference)[0].endswith(".py")


def is_local(reference: object) -> bool:
    """Whether it names a class that other processes cannot import."""
    return re.fullmatch(rf"{LOCAL}[0-9a-f]{{12}}:\w+", str(reference)) is not None


def label(name: str) -> str:
    """A reference's last word, which suits a folder's name. A built-in name stays as it is."""
    place, last = _split(name)
    return last or Path(place).name.removesuffix(".py").rpartition(".")[2]


def absolute(reference: str, folder: Path = Path()) -> str:
    """A reference or a program's path, as seen from `folder`, in a form that holds from anywhere."""
    place, name = _split(reference)
    path = _resolved(place, folder)
    if is_file(place):
        return str(path) if name is None else f"{path}:{name}"
    is_program = os.access(path, os.F_OK) if os.sep in place else os.access(path, os.X_OK) and path.is_file()
    return str(path) if is_program and name is None else reference


def describe(error: BaseException) -> str:
    """An exception with its traceback, less the frames that only led to the user's code."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "importlib" not in frame.filename]
    while frames and Path(frames[0].filename).is_relative_to(Path(__file__).parent):
        del frames[0]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()


def refuse_during_import() -> None:
    """A script that trains at its top level would train again whenever one of its classes is loaded."""
    if place := _under_way.get():
        raise ConfigError(f'{place} starts a run when it is imported. Put that under if __name__ == "__main__":')


def _reference_to(code: Callable[..., Any], local: bool = False) -> str:
    module, name = sys.modules.get(getattr(code, "__module__", "")), getattr(code, "__qualname__", repr(code))
    if name in lightning_marl.__all__ and getattr(lightning_marl, name) is code:  # its module may move
        return f"lightning_marl:{name}"
    file = getattr(module, "__file__", None) or ""
    if getattr(module, name, None) is not code or not (file.endswith(".py") and Path(file).is_file()):
        if not (local and _local_name(code).isidentifier()):
            raise ConfigError(
                f"a saved run could not find {name} again. "
                "Define it at the top level of a file, or train it with a Trainer of your own."
            )
        # Each class gets a reference of its own, so that runs of two versions of it are never taken for alike.
        known = (key for key, each in _local_classes.items() if each is code and is_local(key))
        reference = next(known, f"{LOCAL}{secrets.token_hex(6)}:{_local_name(code)}")
        _local_classes[reference] = code
        return reference
    in_package = code.__module__ != "__main__" and getattr(module, "__package__", None)
    return f"{code.__module__ if in_package else _resolved(file)}:{name}"


def _local_name(code: Callable[..., Any]) -> str:
    return str(getattr(code, "__name__", type(code).__name__)).strip("<>")


def _local_class(reference: str, kind: type | None) -> Callable[..., Any]:
    name = label(reference)
    found = _local_classes.get(reference) or _local_classes.get(name)
    if found is None or (kind is not None and not (isinstance(found, type) and issubclass(found, kind))):
        what, argument = ("function", "...") if name in ("lambda", "partial") else ("class", name)
        raise ConfigError(
            f"the {what} {name} was defined in a notebook or inside a function, so this process cannot import it. "
            f"In Python, define or import it again and call lightning_marl.allow({argument}) first."
        )
    return found


def _split(reference: str) -> tuple[str, str | None]:
    place, colon, name = reference.rpartition(":")
    return (place, name) if colon and (place.endswith(".py") or _is_module(place)) else (reference, None)


def _is_module(place: str) -> bool:
    return all(map(str.isidentifier, place.split("."))) and not place.endswith(".py")


def _dotted(reference: str) -> str:
    place, name = _split(reference)
    return ".".join(filter(None, (place, name))) if _is_module(place) else ""


def _resolved(path: str | Path, folder: Path = Path()) -> Path:
    if "\0" in str(path):
        raise ConfigError(f"{path!r} is not a path.")
    return Path(os.path.realpath(folder / os.path.expanduser(path)))  # noqa: PTH111  pathlib's raises for ~nobody


def _allowed() -> list[str]:
    try:
        return shlex.split(os.environ.get(VARIABLE, ""))
    except ValueError as error:
        raise ConfigError(f"{VARIABLE} must list names as a shell would quote them: {error}.") from error


def _within(name: str, packages: tuple[str, ...], public: bool = False) -> bool:
    """`public` rules out such modules as __main__, which act when they are imported."""
    inside = any(f"{name}.".startswith(f"{package}.") for package in packages)
    return inside and not (public and "._" in name)


def _has_consent(target: str | Path) -> bool:
    if isinstance(target, str) and _dotted(target):
        return _within(_dotted(target), tuple(filter(_is_module, _allowed())))
    return _resolved(target if isinstance(target, Path) else _split(target)[0]) in map(_resolved, _allowed())


def _use_consent(targets: list[str | Path]) -> None:
    places = {each: str(each) if isinstance(each, Path) else _split(each)[0] for each in targets}
    if refused := dict.fromkeys(place for each, place in places.items() if not _has_consent(each)):
        flags = " ".join(f"--allow {shlex.quote(place)}" for place in refused)
        raise ConfigError(
            "a config file or a saved run cannot start external code by itself. "
            f"If you trust it, add {flags} (in Python: lightning_marl.allow({', '.join(map(repr, refused))}))."
        )
    _used.update(places.values())


def _relocated(reference: str) -> str:
    """If a file is gone, as on another machine, the one allowed file of its name stands in."""
    place, name = _split(reference)
    if not is_file(place) or os.access(_resolved(place), os.F_OK) or _has_consent(reference):
        return reference
    namesakes = {path for path in map(_resolved, _allowed()) if path.name == Path(place).name and path.is_file()}
    return reference if len(namesakes) != 1 else ":".join(filter(None, (str(*namesakes), name)))


def _import(place: str, name: str | None) -> tuple[ModuleType, str | None]:
    """The module, and the name to look up in it."""
    with _importing(place):
        try:
            return import_module(place), name
        except ModuleNotFoundError as error:
            if not _within(place, (error.name or "",)):
                raise
            missing = error
    parent, _, last = place.rpartition(".")
    if name is None and parent and missing.name == place:
        return sys.modules[parent], last
    script = f"{missing.name}.py"
    advice = f"For the file, write {script}:{name or last}." if Path(script).is_file() else "Is it installed?"
    raise ConfigError(f"there is no module {missing.name!r}. {advice}") from missing


def _import_file(path: Path) -> ModuleType:
    """Once per process. Like a script, the file can import its neighbours, though they hide no installed module."""
    if (module := loaded(path)) is not None:
        return module
    if not (os.access(path, os.F_OK) and path.is_file()):
        raise ConfigError(f"there is no file {path}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    invalidate_caches()
    name = path.stem
    if not name.isidentifier() or name in sys.modules or getattr(find_spec(name), "origin", None) != str(path):
        name = f"_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        with _importing(str(path)):
            loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


@contextmanager
def _importing(place: str) -> Iterator[None]:
    token = _under_way.set(place)
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ConfigError(f"importing {place} failed:\n{describe(error)}") from error
    finally:
        _under_way.reset(token)


def _choices(module: ModuleType, kind: type | None, name: str | None) -> str:
    """The module's own definitions that could have been meant."""
    own = {key: value for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__}
    fitting = [
        key for key, value in own.items() if kind is None or (isinstance(value, type) and issubclass(value, kind))
    ]
    return suggestion(name or "", fitting) if fitting else ""
