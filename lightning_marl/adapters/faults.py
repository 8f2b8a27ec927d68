"""Turning what an external environment does wrong into errors that name the cause."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from lightning_marl import imports
from lightning_marl.adapters.simulator import Flags, Frame, Layout, Numbers
from lightning_marl.envs.game import Image, Shape
from lightning_marl.errors import ConfigError, RunError
from lightning_marl.options import MAX_FLOAT32

RETIRED_GYM = (
    "That is the retired Gym interface. Port the environment to Gymnasium, or have the task wrap it in Shimmy's "
    "GymV21CompatibilityV0 or GymV26CompatibilityV0 (pip install shimmy)."
)


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an extra installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(f"{error.name} is not installed. Run: pip install 'lightning-marl[{extra}]'") from error


def refuse_retired_gym(thing: object) -> None:
    """Refuse an environment or a space of the package `gym`."""
    for kind in type(thing).__mro__:
        if kind.__module__.partition(".")[0] == "gym":
            raise ConfigError(f"{type(thing).__name__} is a {kind.__module__}.{kind.__name__}. {RETIRED_GYM}")


@contextmanager
def blamed(doing: str, kind: type[Exception] = RunError) -> Iterator[None]:
    """Whatever the environment raises inside becomes a `kind` that shows where."""
    try:
        yield
    except (ConfigError, RunError):
        raise
    except (Exception, SystemExit) as error:
        raise kind(f"the environment failed {doing}:\n{imports.describe(error)}") from error


@contextmanager
def closed_on_failure(env: Any) -> Iterator[None]:
    """Close a new environment if its set-up fails, as it may have started processes."""
    try:
        yield
    except BaseException:
        env.close()
        raise


def numbers(key: str, value: object, shape: Shape, any_single: bool = False) -> Numbers:
    """`value` as an array, which must have that shape. With `any_single`, one number fits every shape of one entry."""
    try:
        array = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise RunError(f"the environment's {key} is not an array of numbers of shape {shape}: {error}") from error
    if any_single and array.size == math.prod(shape) == 1:
        return array.reshape(shape)
    if array.shape != shape:
        raise RunError(f"the environment's {key} has shape {array.shape}, but should have shape {shape}.")
    return array


def allowed(key: str, mask: object, shape: Shape) -> Flags:
    """A mask as flags. One that is meant to be added to logits is refused, as it would allow just what it forbids."""
    array = numbers(key, mask, shape)
    if not (array >= 0).all():
        raise RunError(f"the environment's {key} holds {array.min():g}. Give 1 for a legal action and 0 for any other.")
    return array > 0


def picture(value: object) -> Image:
    """`value` as an RGB picture. Floats are refused, because values from 0 to 1 would all turn black."""
    array = np.asarray(value)
    if array.shape[2:] != (3,) or not np.issubdtype(array.dtype, np.integer):
        raise RunError(
            f"the environment's picture has shape {array.shape} and type {array.dtype}, "
            "but should have shape (height, width, 3) and type uint8."
        )
    return array.astype(np.uint8)


def check_frame(frame: Frame, layout: Layout, which: Flags, doing: str) -> None:
    """Refuse what would spoil a batch."""
    for key, blank in vars(Frame.blank(layout, 0)).items():
        if not isinstance(blank, dict) and (found := getattr(frame, key).shape) != (
            wanted := (len(which), *blank.shape[1:])
        ):
            raise RunError(f"the environment's {key} has shape {found}, but should have shape {wanted}.")
    for key in ("observation", "reward"):
        values = getattr(frame, key)[which]
        if not (finite := np.abs(values) <= MAX_FLOAT32).all():
            place = tuple(np.argwhere(~finite)[0])
            raise RunError(f"the environment's {key} for {layout.agents[place[1]]} holds {values[place]} {doing}.")
