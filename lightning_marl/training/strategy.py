"""Data parallelism in which every reduction is explicit."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch.distributed.distributed_c10d import _abort_process_group

from lightning_marl.errors import DivergedError, RunError

TIMEOUT = timedelta(minutes=10)
# With gloo beside NCCL, Python objects such as a replay buffer's state travel between the hosts and use no GPU memory.
BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl"}


class ExplicitDDP(DDPStrategy):
    """Starts the processes as DDP does, but leaves the module unwrapped.

    DDP averages only in `backward`, so it misses `autograd.grad` and Hessian-vector products, and the processes
    drift apart without an error. Algorithms reduce those themselves.
    """

    leaves_module_unwrapped = True

    def __init__(self, timeout: timedelta = TIMEOUT, **kwargs: Any) -> None:
        super().__init__(timeout=timeout, **kwargs)

    def setup_distributed(self) -> None:
        if self.root_device.type == "cuda" and not torch.distributed.is_initialized():
            self._process_group_backend = self._process_group_backend or BACKENDS["cuda"]
            atexit.register(leave_ranks)  # Lightning does this only for NCCL alone
        super().setup_distributed()

    def configure_ddp(self) -> None:
        assert self.model is not None
        for parameter in self.model.parameters():
            torch.distributed.broadcast(parameter.detach(), src=0)

    def on_train_start(self) -> None:
        assert self.lightning_module is not None
        trainer = self.lightning_module.trainer  # only rank 0's callbacks have heard the report of step 0
        trainer.should_stop = self.reduce_boolean_decision(trainer.should_stop, all=False)

    def on_train_end(self) -> None:
        self.barrier()  # once any rank exits, a launcher may kill rank 0 in its final writes

    def on_exception(self, exception: BaseException) -> None:
        if isinstance(exception, DivergedError):  # the one error that all ranks raise together
            self.barrier()
        else:
            abort_nccl()


class JoinedRanks(LightningEnvironment):
    """Takes this process's place from the process group that it has joined, whoever started it."""

    def __init__(self, devices: int) -> None:
        super().__init__()
        self._node_rank, self._local_rank = divmod(torch.distributed.get_rank(), devices)

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._local_rank

    def node_rank(self) -> int:
        return self._node_rank

    def teardown(self) -> None:
        """Lightning would delete WORLD_SIZE, which a script's next run needs."""


class LostRankError(RunError):
    """Another process of the run has ended or stopped answering."""


def is_lost_rank(error: BaseException) -> bool:
    from_gloo = isinstance(error, RuntimeError) and "gloo/transport" in str(error)  # it has no class of its own
    return from_gloo or isinstance(error, torch.distributed.DistError)


def abort_nccl() -> None:
    """Drop the process group if it uses NCCL, whose orderly shutdown would wait for ranks that may never come."""
    if torch.distributed.is_initialized() and "nccl" in torch.distributed.get_backend():
        _abort_process_group()


def leave_ranks() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def among_ranks() -> Iterator[None]:
    """For the work of a process that has joined the others. It leaves them afterwards, and explains a lost contact."""
    try:
        yield
    except BaseException as error:
        abort_nccl()
        if is_lost_rank(error):
            cause = str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
            raise LostRankError(f"lost contact with another process of the run: {cause}") from error
        raise
    finally:
        leave_ranks()
