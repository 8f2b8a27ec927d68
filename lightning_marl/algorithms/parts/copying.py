"""Copying an algorithm's state, and some seeds of its networks."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from lightning_marl.networks.network import Network

LONG = 64


def copied(state: Any) -> Any:
    """A copy that further training leaves as it is. It is made in every iteration, for which `deepcopy` is too slow.

    A long list is taken for a log or a buffer, whose entries do not change.
    """
    if isinstance(state, Tensor):
        return state.detach().clone()
    if isinstance(state, dict):
        return {key: copied(value) for key, value in state.items()}
    if type(state) in (list, tuple) and len(state) <= LONG:
        return type(state)(map(copied, state))
    return copy.copy(state)


def copy_rows(source: nn.Module, target: nn.Module, rows: list[int]) -> bool:
    """Whether the source fits, and was copied."""
    if isinstance(source, Network) and isinstance(target, Network):
        return target.start_from(source, rows)
    if fits := bool(target.state_dict()) and _layout(target) == _layout(source):
        target.load_state_dict({key: value[rows] for key, value in source.state_dict().items()})
    return fits


def _layout(module: nn.Module) -> tuple[str, list[torch.Size]]:
    return repr(module), [value.shape[1:] for value in module.state_dict().values()]
