"""The numbers and flags in an environment's infos, as the sums and counts from which their means are logged."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from lightning_marl.adapters.actions import MASK
from lightning_marl.adapters.simulator import Flags, Frame
from lightning_marl.options import MAX_FLOAT32


def record_info(info: object, frame: Frame, row: int) -> None:
    """Add one agent's info, or one environment's. An entry that is not a finite number or a flag is ignored."""
    for name, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, np.ndarray | np.generic | Tensor) and value.ndim == 0:
            value = value.item()
        if isinstance(name, str) and isinstance(value, int | float) and -MAX_FLOAT32 <= value <= MAX_FLOAT32:
            frame.tally(name)[row] += float(value), 1


def record_batched_info(info: object, frame: Frame, given: Flags) -> None:
    """The same for a mapping of tensors `[env]` or `[env, 1]`, of which only the `given` rows count."""
    for name, value in info.items() if isinstance(info, Mapping) else ():
        if name != MASK and isinstance(value, Tensor) and value.numel() == len(given):
            values = value.detach().cpu().double().numpy().ravel()
            counted = given & (np.abs(values) <= MAX_FLOAT32)
            frame.tally(name)[:] += np.stack([np.where(counted, values, 0), counted], 1)
