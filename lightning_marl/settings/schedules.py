"""The sections, such as `lr`, that move an option of the model during training."""

from dataclasses import replace
from typing import Any

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import naming
from lightning_marl.settings import catalogue
from lightning_marl.settings.sources import OptionTable, Settings
from lightning_marl.signatures import construct


def schedule_class() -> Any:
    return catalogue.import_class(catalogue.base()["schedule"])


def add_schedules(table: OptionTable, kind: type[Algorithm]) -> None:
    for name in kind.schedulable:
        if f"model.{name}" in table:  # a subclass may have fixed what its base class lets move
            table.add_class(name, schedule_class(), skip={"attribute"})
            end = table[f"{name}.end"]
            table[f"{name}.end"] = replace(end, hint=end.hint | None, default=None)


def build_schedules(settings: Settings, model: Algorithm, budget: int | None) -> tuple[list[Any], dict[str, str]]:
    """The callbacks of the schedules that act, and the options of these sections that do not."""
    schedules, unused = [], dict[str, str]()
    for name in (name for name in type(model).schedulable if f"{name}.end" in settings.values):
        if name in (fixed := model.unused_options()) or name not in model.schedulable:
            reasons = dict.fromkeys(settings.section(name), fixed.get(name, f"{name} cannot move here"))
        elif not _is_on(settings, name):
            reasons = dict.fromkeys(settings.section(name), f"{name}.end is not set")
        else:
            # It is saved as a number, so that extending the run does not stretch the schedule.
            settings.values[f"{name}.steps"] = settings.values[f"{name}.steps"] or budget
            with naming(name):
                schedules.append(construct(schedule_class(), name, **settings.section(name)))
                schedules[-1].attach(model)
            reasons = schedules[-1].unused_options()
        unused |= {f"{name}.{option}": reason for option, reason in reasons.items()}
    return schedules, unused


def _is_on(settings: Settings, name: str) -> bool:
    """A shipped schedule must not raise a value that the user has set below its end."""
    end, start = settings.values[f"{name}.end"], settings.values[f"model.{name}"]
    if end is None or not settings.came_from(f"{name}.end", "shipped"):
        return end is not None
    moving = [value for value in (start if isinstance(start, list) else [start]) if value]  # 0 freezes an agent
    return bool(min(moving, default=0) > end)
