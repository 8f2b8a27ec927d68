"""The settings that follow a run's length, `trainer.max_steps`."""

from dataclasses import replace
from typing import Any

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.envs.game import Game
from lightning_marl.options import checked
from lightning_marl.settings.catalogue import Flat
from lightning_marl.settings.origin import BUDGETS, is_origin
from lightning_marl.settings.presets import merged
from lightning_marl.settings.sources import Settings, Source
from lightning_marl.settings.trainer import ONE_OFF

BUDGET = "trainer.max_steps"


def carry_over(sources: list[Source], kind: type[Algorithm], resumed: bool) -> tuple[list[Source], list[Any]]:
    """The sources without what a saved run says only about itself, and that run's budgets if they still hold.

    A new run of another length derives afresh the lengths of the schedules that followed the saved run's first budget.
    """
    saved = merged([source for source in sources if source.kind == "saved"])
    budgets = checked(BUDGETS, saved.get(BUDGETS, []), list[int])
    if not budgets and BUDGET in saved:
        budgets = [saved[BUDGET]]
    is_outdated = bool(budgets) and not resumed and merged(sources)[BUDGET] != budgets[-1]
    carried = []
    for source in sources:
        values = {key: value for key, value in source.values.items() if not is_origin(key)}
        if source.kind == "saved":
            values = {key: value for key, value in values.items() if key not in ONE_OFF}
            if is_outdated:
                values = _without_lengths(values, kind, budgets[0])
        carried.append(replace(source, values=values))
    return carried, [] if is_outdated else budgets


def fit_short_run(options: Settings, game: Game) -> list[str]:
    """A replay run gives up a shipped warm-up or batch size that would leave it no update. Returns notes on that."""
    model, changed = options.section("model"), []
    per_step = model.get("num_envs", 0) * (model.get("rollout_steps", 0) or game.episode_steps)
    frames = per_step * options.values[BUDGET]
    warmup, batch = model.get("warmup_frames", 0), model.get("batch_size", 0)
    if frames and warmup and max(warmup, batch) > frames - per_step and not options.is_users("model.warmup_frames"):
        options.reset("model.warmup_frames")
        changed.append("model.warmup_frames")
    if options.values.get("model.warmup_frames"):  # The first update comes one step after a warm-up.
        frames -= per_step
    if batch > frames > 0 and not options.is_users("model.batch_size"):
        options.set("model.batch_size", frames, "the run's length")
        changed.append("model.batch_size")
    return [f"The run is too short for its usual {key}, so that is {options.values[key]}." for key in changed]


def _without_lengths(saved: Flat, kind: type[Algorithm], budget: int) -> Flat:
    lengths = {f"{name}.steps" for name in kind.schedulable}
    kept = {key: value for key, value in saved.items() if not (key in lengths and value == budget)}
    if isinstance(entries := kept.get("model.methods"), list) and all(isinstance(each, dict) for each in entries):
        kept["model.methods"] = [
            {key: value for key, value in entry.items() if not (key.endswith(".steps") and value == budget)}
            for entry in entries
        ]
    return kept
