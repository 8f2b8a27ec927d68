"""Finding a task in PettingZoo's registry."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lightning_marl import imports
from lightning_marl.errors import ConfigError, suggestion


def registered(pettingzoo: Any, task: str) -> Callable[..., Any] | None:
    """What makes the environment of an ID or a MODULE:ID, in parallel form if it has one. None if `task` names code."""
    place, _, name = task.rpartition(":")
    if imports.is_local(task) or imports.is_file(name) or (place and hasattr(imports.load(place), name)):
        return None
    if name.startswith("mpe/"):
        imports.load("mpe2")  # it registers its environments as it is imported
    could_be_code = all(map(str.isidentifier, name.split(".")))
    if not hasattr(pettingzoo, "spec"):
        if could_be_code:
            return None
        raise ConfigError(f"PettingZoo {pettingzoo.__version__} has no registry in which to find {name!r}. Upgrade it.")
    for kind in ("parallel", "aec"):
        try:
            return partial(pettingzoo.make, kind, pettingzoo.spec(kind, name))
        except pettingzoo.env_registry.exceptions.PettingZooRegistryError:
            continue
    if could_be_code:
        return None
    known = sorted({*pettingzoo.parallel_registry, *pettingzoo.aec_registry})
    raise ConfigError(
        f"PettingZoo's registry has no {name!r}. {suggestion(name, known)} "
        "If a module registers it, give the task as MODULE:ID. Name code as path/file.py:Name or package.module:Name."
    )
