"""Further Lightning loggers, named in the settings. A name never causes an import."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import loggers

from lightning_marl import checks
from lightning_marl.errors import OptionError

# Not WandbLogger: the run has its own W&B callback.
NAMES = [name for name in loggers.__all__ if name not in ("Logger", "WandbLogger")]

# Of the loggers that only write files, the arguments that name a folder below the run's, and those that name no place.
LOCAL = ("CSVLogger", "TensorBoardLogger")
SUBFOLDERS = ("name", "version", "sub_dir")
HARMLESS = ("prefix", "flush_logs_every_n_steps", "log_graph", "default_hp_metric", "flush_secs", "max_queue")


def stays_in_folder(specs: object) -> bool:
    """Whether these loggers are known to write only in the run's folder, and to use no network."""
    for name, arguments in map(_read, _listed(specs)):
        if name not in LOCAL or arguments.keys() - {*SUBFOLDERS, *HARMLESS}:
            return False
        if not all(_is_plain(str(arguments[key])) for key in arguments.keys() & {*SUBFOLDERS}):
            return False
    return True


def build_loggers(specs: object, folder: Path) -> list[loggers.Logger]:
    return [_build(*_read(spec), folder) for spec in _listed(specs)]


def _listed(specs: object) -> list[object]:
    if specs is None or specs is False:
        return []
    return specs if isinstance(specs, list) else [specs]


def _read(spec: object) -> tuple[str, Mapping[str, Any]]:
    """A logger's name and arguments."""
    fields: Mapping[str, Any] = spec if isinstance(spec, Mapping) else {"class_path": spec}
    for key in fields:
        checks.choice("logger", key, ("class_path", "init_args"))
    name = str(fields.get("class_path")).removeprefix("lightning.pytorch.loggers.")
    arguments = fields.get("init_args", {})
    if not isinstance(arguments, Mapping):
        raise OptionError("logger", f"takes a mapping as its init_args; got {arguments!r}.")
    return checks.choice("logger", name, NAMES), arguments


def _is_plain(path: str) -> bool:
    """Whether it is relative, leads only down, and has nothing that a logger would expand or take for a URL."""
    return re.fullmatch(r"(?!/)[\w .,=+/-]*", path) is not None and ".." not in path.split("/")


def _build(name: str, arguments: Mapping[str, Any], folder: Path) -> loggers.Logger:
    kind = getattr(loggers, name)
    in_folder = {"save_dir": str(folder)} if "save_dir" in inspect.signature(kind).parameters else {}
    try:
        logger: loggers.Logger = kind(**{**in_folder, **arguments})
    except (ImportError, TypeError, ValueError) as error:
        raise OptionError("logger", f"{name} cannot start: {error}") from error
    return logger
