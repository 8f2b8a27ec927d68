"""Cutting and joining checkpoints along the seed axis. Their settings, notes and callbacks are the caller's affair."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_marl.errors import RunError
from lightning_marl.upgrade import CHECKPOINT_KEY

Checkpoint = dict[str, Any]
Keys = tuple[Any, ...]


def take_rows(checkpoint: Checkpoint, rows: slice) -> Checkpoint:
    """The checkpoint that a run of only those rows would have saved."""
    seeds = checkpoint[CHECKPOINT_KEY]["seeds"]

    def take(keys: Keys, values: Sequence[Any]) -> Any:
        (value,) = values
        if (axis := _seed_axis(keys, value, len(seeds))) is None:
            return value
        part = value[(*[slice(None)] * axis, rows)]
        if _is_scalar(keys) and (part == part[0]).all():
            return part[0].item()
        return part.clone()  # A view would be saved with all rows.

    return _rebuilt([checkpoint], take, seeds[rows])


def join_rows(checkpoints: Sequence[Checkpoint]) -> Checkpoint:
    """The rows of them all, in order. They must stand at the same step."""
    seeds = [each[CHECKPOINT_KEY]["seeds"] for each in checkpoints]

    def join(keys: Keys, values: Sequence[Any]) -> Any:
        if _is_scalar(keys):
            values = [
                torch.as_tensor(x, dtype=torch.float64).expand(len(own)) for x, own in zip(values, seeds, strict=True)
            ]
        axes = [_seed_axis(keys, value, len(own)) for value, own in zip(values, seeds, strict=True)]
        if axes[0] is not None:
            return torch.cat(list(values), axes[0])
        if any(value != values[0] for value in values):
            raise RunError(f"the checkpoints differ in {_name(keys)}, so they cannot be joined.")
        return values[0]

    if len(checkpoints) == 1:
        return checkpoints[0]
    return _rebuilt(checkpoints, join, [seed for own in seeds for seed in own])


def _rebuilt(
    checkpoints: Sequence[Checkpoint], leaf: Callable[[Keys, Sequence[Any]], Any], seeds: list[int]
) -> Checkpoint:
    def walk(keys: Keys, values: Sequence[Any]) -> Any:
        first = values[0]
        if isinstance(first, dict) and all(isinstance(each, dict) and each.keys() == first.keys() for each in values):
            return type(first)((key, walk((*keys, key), [each[key] for each in values])) for key in first)
        if type(first) in (list, tuple):
            return type(first)(walk((*keys, k), each) for k, each in enumerate(zip(*values, strict=True)))
        return leaf(keys, values)

    def parts(sources: Sequence[Checkpoint], *names: str) -> Checkpoint:
        return sources[0] | {
            name: walk((name,), [each[name] for each in sources]) for name in names if name in sources[0]
        }

    own = parts([each[CHECKPOINT_KEY] for each in checkpoints], "iteration", "ranks") | {"seeds": seeds}
    return parts(checkpoints, "state_dict", "optimizer_states", "loops") | {CHECKPOINT_KEY: own}


def _seed_axis(keys: Keys, value: Any, seeds: int) -> int | None:
    """None for what all seeds share."""
    if not isinstance(value, Tensor) or not value.ndim or _name(keys).startswith("state_dict/game."):
        return None
    axis = int(keys[2:] == ("played",) or (keys[2:3] == ("algorithm",) and "buffer" in keys))
    if value.shape[axis : axis + 1] != (seeds,):
        raise RunError(f"{_name(keys)} has the shape {list(value.shape)}, without an axis for its {seeds} seeds.")
    return axis


def _is_scalar(keys: Keys) -> bool:
    """Whether it is the sum of a logged value, such as a schedule's, which is one number unless rows differ in it."""
    return keys[2:4] == ("window", "scalars") and keys[-1] == 0


def _name(keys: Keys) -> str:
    return "/".join(map(str, keys))
