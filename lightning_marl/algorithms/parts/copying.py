"""Copying state once per iteration, for which `copy.deepcopy` is too slow."""

import copy
from typing import Any

from torch import Tensor

LONG = 64


def copied(state: Any) -> Any:
    """A copy that training on leaves as it is. A long list is a log or a buffer, whose entries are not changed."""
    if isinstance(state, Tensor):
        return state.detach().clone()
    if isinstance(state, dict):
        return {key: copied(value) for key, value in state.items()}
    if type(state) in (list, tuple) and len(state) <= LONG:
        return type(state)(map(copied, state))
    return copy.copy(state)
