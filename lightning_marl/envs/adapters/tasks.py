"""The options that name an adapter's environment."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from lightning_marl.errors import OptionError

Task = str | Callable[..., Any]
Arguments = dict[str, Any]


def checked_task(task: Task | None, example: str) -> Task:
    if not task:
        raise OptionError("task", f"must name the environment, as in --env.task {example}")
    if not (isinstance(task, str) or callable(task)):
        raise OptionError("task", f"takes a name, or a function that makes one environment; got {task!r}.")
    return task


def checked_arguments(arguments: object, *reserved: str) -> Arguments:
    """The task's keyword arguments, without those that the adapter sets."""
    arguments = {} if arguments is None else arguments
    if not (isinstance(arguments, Mapping) and all(isinstance(name, str) for name in arguments)):
        raise OptionError("arguments", f"takes a mapping, such as '{{size: 3}}'; got {arguments!r}.")
    for name in arguments:
        if name in reserved:
            raise OptionError("arguments", f"cannot hold {name}, which the trainer sets.")
        if not name.isidentifier():
            raise OptionError("arguments", f"has the name {name!r}. Put a space after each colon: '{{size: 3}}'.")
    return dict(arguments)


def takes(make: Callable[..., Any], name: str) -> bool:
    """Whether a factory accepts this keyword."""
    parameters = inspect.signature(make).parameters.values()
    return any(each.name == name or each.kind is each.VAR_KEYWORD for each in parameters)
