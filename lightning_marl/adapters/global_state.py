"""An environment's whole state as one vector, for central critics."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from lightning_marl.adapters.faults import numbers
from lightning_marl.adapters.simulator import Numbers

MAX_PICTURE = 4096  # A picture of more numbers is shrunk, since a dense layer reads it.


def flat_state(state: Any) -> Numbers:
    """Its arrays end to end, a dictionary's in the order of their names."""
    if isinstance(state, Mapping):
        state = [state[name] for name in sorted(state, key=str)]
    if isinstance(state, list | tuple) and not all(np.isscalar(part) for part in state):
        return np.concatenate([flat_state(part) for part in state])
    array = numbers("state", state, np.shape(state))
    if array.ndim == 3 and array.size > MAX_PICTURE:
        planes = torch.from_numpy(array).movedim(int(np.argmin(array.shape)), 0)  # The channels are the shortest axis.
        array = avg_pool2d(planes, math.ceil(math.sqrt(array.size / MAX_PICTURE)), ceil_mode=True).numpy()
    return array.ravel()
