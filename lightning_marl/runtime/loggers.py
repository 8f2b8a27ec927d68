"""Further Lightning loggers, named in the settings. A name never causes an import."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import loggers

from lightning_marl import checks
from lightning_marl.errors import OptionError

# Not WandbLogger: the run has its own W&B callback.
NAMES = [name for name in loggers.__all__ if name not in ("Logger", "WandbLogger")]


def build_loggers(specs: object, folder: Path) -> list[loggers.Logger]:
    if specs is None or specs is False:
        return []
    return [_build(spec, folder) for spec in (specs if isinstance(specs, list) else [specs])]


def _build(spec: object, folder: Path) -> loggers.Logger:
    fields: Mapping[str, Any] = spec if isinstance(spec, Mapping) else {"class_path": spec}
    for key in fields:
        checks.choice("logger", key, ("class_path", "init_args"))
    name = str(fields.get("class_path")).removeprefix("lightning.pytorch.loggers.")
    kind = getattr(loggers, checks.choice("logger", name, NAMES))
    in_folder = {"save_dir": str(folder)} if "save_dir" in inspect.signature(kind).parameters else {}
    try:
        logger: loggers.Logger = kind(**{**in_folder, **fields.get("init_args", {})})
    except (ImportError, TypeError, ValueError) as error:
        raise OptionError("logger", f"{name} cannot start: {error}") from error
    return logger
