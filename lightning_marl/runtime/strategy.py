"""Data parallelism in which every reduction is explicit."""

from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy

TIMEOUT = timedelta(minutes=10)


class ExplicitDDP(DDPStrategy):
    """Starts the processes as DDP does, but leaves the module unwrapped.

    DDP averages only in `backward`, so it misses `autograd.grad` and Hessian-vector products, and the processes
    drift apart without an error. Algorithms reduce those themselves.
    """

    leaves_module_unwrapped = True

    def __init__(self, timeout: timedelta = TIMEOUT, **kwargs: Any) -> None:
        super().__init__(timeout=timeout, **kwargs)

    def configure_ddp(self) -> None:
        assert self.model is not None
        for parameter in self.model.parameters():
            torch.distributed.broadcast(parameter.detach(), src=0)
