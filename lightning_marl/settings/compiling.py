"""Settling `trainer.compile` before training."""

import os
import shutil
import subprocess
import sys
import sysconfig
from functools import cache

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import OptionError
from lightning_marl.settings.sources import Settings

COMPILE = "trainer.compile"
# What a graph saves of a rollout step and of an update, whatever their size, and what compiling costs.
STEP_SECONDS, UPDATE_SECONDS, COMPILING_SECONDS = 0.0005, 0.003, 120


def is_required(options: Settings) -> bool:
    """Whether the user has asked for it, so that nothing may run eagerly in its place."""
    return options.values[COMPILE] is True and options.is_users(COMPILE)


def settle(options: Settings, model: Algorithm, device: str) -> list[str]:
    """Turn `auto` into true or false. Returns what the user should know of that."""
    wanted, problem = options.values[COMPILE], None
    if wanted is False or (wanted == "auto" and device != "cpu"):  # No GPU has shown yet that both ways agree.
        options.values[COMPILE] = False
        return []
    compiles = wanted is True or pays(model, options.values["trainer.max_steps"])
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


def pays(model: Algorithm, iterations: int) -> bool:
    """By a count and not by a clock, so that a command always gives the same run."""
    steps, updates = model.compiled_calls()
    return iterations * (steps * STEP_SECONDS + updates * UPDATE_SECONDS) > COMPILING_SECONDS


@cache
def _works(command: str) -> bool:
    arguments = [command, "-fsyntax-only", "-x", "c++", "-I", sysconfig.get_path("include"), "-"]
    return not subprocess.run(arguments, input=b"#include <Python.h>", capture_output=True, check=False).returncode
