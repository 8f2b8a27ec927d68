"""Copying an algorithm's state, and some seeds of its networks."""

import copy
from typing import Any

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
    """Make `target` act as those seeds of `source` do, if it can. Returns whether it can."""
    if getattr(target, "starts_afresh", False) or not target.state_dict() or _layout(target) != _layout(source):
        return False
    networks = zip(_networks(target), _networks(source), strict=True)
    standardisers = [(ours.standardiser, theirs.standardiser) for ours, theirs in networks]
    if any(ours is None and theirs is not None and not theirs.is_identity for ours, theirs in standardisers):
        return False
    for ours, theirs in standardisers:
        if ours is not None and theirs is None:
            ours.freeze_as_identity()
    target.load_state_dict({name: value[rows] for name, value in source.state_dict().items()}, strict=False)
    return True


def describe(module: nn.Module | None) -> str:
    if module is None:
        return "missing"
    texts = []
    for network in _networks(module):
        inputs = "raw" if network.standardiser is None else "standardised"
        texts.append(f"{network.weights.shape[1]} × ({network.description}) on {inputs} inputs")
    return "; ".join(texts) or repr(module)


def _networks(module: nn.Module) -> list[Network]:
    return [each for each in module.modules() if isinstance(each, Network)]


def _layout(module: nn.Module) -> tuple[object, ...]:
    shapes = {name: value.shape[1:] for name, value in module.state_dict().items() if "standardiser." not in name}
    return [each.description for each in _networks(module)] or repr(module), shapes
