"""The options that name an adapter's environment."""

import inspect
from collections.abc import Callable
from typing import Any

from lightning_marl.errors import OptionError

Task = str | Callable[..., Any]
Arguments = dict[str, Any]


def checked_task(task: Task | None, example: str) -> Task:
    if not task:
        raise OptionError("task", f"must name the environment, as in --env.task {example}")
    return task


def checked_arguments(arguments: Arguments | None, *reserved: str) -> Arguments:
    """The task's keyword arguments, without those that the adapter sets."""
    arguments = dict(arguments or {})
    for name in arguments:
        if name in reserved:
            raise OptionError("arguments", f"cannot hold {name}, which the trainer sets.")
        if not name.isidentifier():
            raise OptionError("arguments", f"has the name {name!r}. Put a space after each colon: '{{size: 3}}'.")
    return arguments


def with_pictures(env: Any, make: Callable[..., Any], arguments: Arguments) -> Any:
    """`env`, made anew in the mode "rgb_array" if it has one. Taking `**kwargs` does not show that it has."""
    parameters = inspect.signature(make).parameters
    named, modes = "render_mode" in parameters, getattr(env, "metadata", {}).get("render_modes")
    accepted = named or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not (accepted and "rgb_array" in modes if modes else named):
        return env
    env.close()
    return make(**arguments, render_mode="rgb_array")
