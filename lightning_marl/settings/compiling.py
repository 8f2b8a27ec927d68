"""Settling `trainer.compile` before training."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Timer

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import OptionError
from lightning_marl.settings.sources import Settings

COMPILE = "trainer.compile"
# What a graph saves of a rollout step and of an update, whatever their size, and what compiling costs.
STEP_SECONDS, UPDATE_SECONDS, COMPILING_SECONDS = 0.0008, 0.004, 90


def is_required(options: Settings) -> bool:
    """Whether the user has asked for it, so that nothing may run eagerly in its place."""
    return options.values[COMPILE] is True and options.is_users(COMPILE)


def settle(options: Settings, model: Algorithm, device: str) -> list[str]:
    """Turn `auto` into true or false. Returns what the user should know of that."""
    wanted, problem = options.values[COMPILE], None
    if wanted is False or (device != "cpu" and not is_required(options)):  # No GPU has shown that both ways agree.
        options.values[COMPILE] = False
        return []
    compiles = wanted is True or pays(model, options.section("trainer"))
    command = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not any(model.compiled_calls()):
        if is_required(options):
            raise OptionError("compile", f"cannot be true: {type(model).__name__} runs no PyTorch code to compile.")
        compiles = False
    elif shutil.which(command) is None:
        problem = f"there is no C++ compiler ({command}; CXX names another)"
    elif compiles and not _works(command):
        problem = f"the C++ compiler {command} cannot build against Python.h"
    if problem and is_required(options):
        raise OptionError("compile", f"cannot be true: {problem}.")
    options.values[COMPILE] = compiles and not problem
    return [f"Training runs eagerly, as {problem}."] if problem else []


def pays(model: Algorithm, trainer: Mapping[str, Any]) -> bool:
    """By a count and not by a clock, so that a command always gives the same run."""
    # A malformed limit is refused when the Trainer is built.
    with suppress(MisconfigurationException, AttributeError, OverflowError, TypeError):
        if (
            trainer["max_time"] is not None
            and (Timer(trainer["max_time"]).time_remaining() or 0) < 3 * COMPILING_SECONDS
        ):
            return False
    steps, updates = model.compiled_calls()
    saved = steps * STEP_SECONDS + updates * UPDATE_SECONDS * (trainer["devices"] * trainer["num_nodes"] == 1)
    return bool(trainer["max_steps"] * saved > COMPILING_SECONDS)


@cache
def _works(command: str) -> bool:
    arguments = [command, "-fsyntax-only", "-x", "c++", "-I", sysconfig.get_path("include"), "-"]
    return not subprocess.run(arguments, input=b"#include <Python.h>", capture_output=True, check=False).returncode
