"""Settings that import code, write outside the run's folder or use the network. A file cannot ask for those alone."""

import os
import re
from collections.abc import Iterable
from typing import Any

from lightning_marl import imports
from lightning_marl.settings.sources import Settings

# Lightning's classes that only print, or write files where their arguments say.
LOCAL = {"CSVLogger", "TensorBoardLogger", "SimpleProfiler", "AdvancedProfiler", "DeviceStatsMonitor", "EarlyStopping"}
LOCAL |= {"LearningRateMonitor", "ModelCheckpoint", "ModelSummary", "Timer"}
FOLDERS = ("default_root_dir", "dirpath", "log_dir", "logdir", "save_dir")
EFFECT = "may run other code, write outside the run's folder or use the network"


def require_consent(settings: Settings, lightning_callbacks: Iterable[str]) -> None:
    def require(key: str, effect: str = EFFECT) -> None:
        imports.require_consent_to(key, settings.values[key], settings.came_from(key, "flag"), effect)

    for name, value in settings.section("trainer").items():
        if not (_is_harmless(value) if name not in FOLDERS else value is None):
            require(f"trainer.{name}")
    for kind in lightning_callbacks:
        if kind not in LOCAL:
            require("callbacks")
        for name, value in settings.section(kind).items():
            if f"{kind}.{name}" in settings.sources and not _is_harmless_argument(name, value):
                require(f"{kind}.{name}")
    for key, value in settings.values.items():
        is_mode = key.endswith(".mode") and not key.startswith(("env.", "model."))
        if is_mode and value == "online" != os.environ.get("WANDB_MODE"):
            require(key, "would upload the run")


def _is_harmless(value: Any) -> bool:
    """Whether it is a number, a lower-case word such as `simple`, a time, or a local class with harmless arguments."""
    if isinstance(value, list):
        return all(map(_is_harmless, value))
    if isinstance(value, str):
        return _is_local(value) or re.fullmatch(r"[a-z0-9_:-]*", value) is not None
    if not isinstance(value, dict) or all(isinstance(each, int | float) for each in value.values()):
        return True
    arguments = value.get("init_args", {})
    is_class = value.keys() <= {"class_path", "init_args"} and isinstance(arguments, dict)
    return is_class and _is_local(value.get("class_path")) and all(_is_harmless_argument(*x) for x in arguments.items())


def _is_local(class_path: object) -> bool:
    return re.sub(r"^lightning\.pytorch\.(loggers|callbacks|profilers)\.", "", str(class_path)) in LOCAL


def _is_harmless_argument(name: str, value: Any) -> bool:
    """Text may name a path that leads only down, with nothing that would be expanded or taken for a URL."""
    if value is None or (name not in FOLDERS and isinstance(value, int | float)):
        return True
    is_relative = isinstance(value, str) and re.fullmatch(r"(?!/)[\w .,=+/-]*", value) and ".." not in value.split("/")
    return bool(is_relative) and name not in FOLDERS
