"""Ranks that torchrun or Slurm's srun started. They have no common parent, so they agree on each step by message."""

import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore  # where a type checker finds them

from lightning_marl.errors import ConfigError, RunError
from lightning_marl.training.launcher import loopback_interface
from lightning_marl.training.strategy import BACKENDS, TIMEOUT, among_ranks

T = TypeVar("T")
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Place:
    """Where a launcher put this process, and where it meets the others."""

    rank: int
    size: int
    local_rank: int
    address: str
    port: int


class RankGroup:
    """The processes that run one command: by default this one alone. All must make the same calls in turn."""

    def __init__(self, rank: int = 0, size: int = 1, local_rank: int = 0, store: Store | None = None) -> None:
        self.rank, self.size, self._store = rank, size, store
        self._local_ranks = self.gather(local_rank)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for every rank to finish the block. An error in any of them is raised in all."""
        try:
            yield
        except Exception as error:
            self.gather((isinstance(error, ConfigError), str(error) or repr(error)))
            raise
        for rank, (refused, message) in enumerate(self.gather((False, ""))):
            if message:
                raise (ConfigError if refused else RunError)(f"rank {rank}: {message}")

    def lead(self, work: Callable[[], T]) -> T:
        """Only rank 0 does the work; all get its result or its error."""
        with self.together():
            results = [work()] if self.rank == 0 else []
        return self.gather(results)[0][0]

    def require_shape(self, num_nodes: int, devices: int) -> None:
        """Refuse settings that describe other processes than those that the launcher started."""
        if self.size == 1:
            if num_nodes > 1:
                raise ConfigError(
                    f"trainer.num_nodes is {num_nodes}, but this process was started alone. "
                    f"Start {devices} on each node with torchrun or srun."
                )
            return
        per_node = max(self._local_ranks) + 1
        nodes = self.size // per_node
        if self._local_ranks != [*range(per_node)] * nodes:
            raise ConfigError(
                f"every node needs the same number of consecutive ranks; their local ranks are {self._local_ranks}."
            )
        if (num_nodes, devices) != (nodes, per_node):
            raise ConfigError(
                f"the launcher started {self.size} processes, but trainer.num_nodes × trainer.devices is "
                f"{num_nodes} × {devices}. Give --trainer.num_nodes {nodes} --trainer.devices {per_node}, "
                "or launch each separate run as one process."
            )

    def use_device(self, device_type: str) -> None:
        """The ranks meet over gloo, before they know their settings. On GPUs they go on to train over NCCL."""
        if self._store is not None and device_type == "cuda":
            device = torch.device("cuda", self._local_ranks[self.rank])
            torch.cuda.set_device(device)
            self.gather(None)  # none may leave while another still reads from it
            dist.destroy_process_group()
            store = PrefixStore("nccl", self._store)
            dist.init_process_group(
                BACKENDS["cuda"], store=store, rank=self.rank, world_size=self.size, timeout=TIMEOUT, device_id=device
            )


@contextmanager
def joined() -> Iterator[RankGroup]:
    """Meet the other ranks, if there are any. It comes before all checks, so that none waits for one that refused."""
    if (place := launcher_place()) is None:
        yield RankGroup()
        return
    if dist.is_initialized():
        raise ConfigError("fit joins the ranks itself. Do not call torch.distributed.init_process_group before it.")
    if place.address == LOOPBACK:
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", loopback_interface())
    try:
        store = _unused_part(_store(place), place)
        dist.init_process_group("gloo", store=store, rank=place.rank, world_size=place.size, timeout=TIMEOUT)
    except (OSError, RuntimeError) as error:
        raise RunError(
            f"rank {place.rank} of {place.size} did not meet the others at {place.address}:{place.port}: {error}"
        ) from error
    with among_ranks():
        yield RankGroup(place.rank, place.size, place.local_rank, store)


def is_first_rank() -> bool:
    """Whether this process speaks for its job."""
    place = launcher_place()
    return place is None or place.rank == 0


def leave_job() -> None:
    """For a process that trains by itself, although it inherited the variables of a job with several."""
    for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"):
        os.environ.pop(name, None)


def launcher_place() -> Place | None:
    """None unless a launcher started this process as one of several."""
    # First, as srun may have started torchrun.
    if "WORLD_SIZE" in os.environ and ("RANK" in os.environ or not _is_srun_task()):
        if (size := _number("WORLD_SIZE")) <= 1:
            return None
        rank, local_rank = _number("RANK"), _number("LOCAL_RANK", 0)
        return Place(rank, size, local_rank, _variable("MASTER_ADDR"), _number("MASTER_PORT"))
    if not _is_srun_task():
        return None
    first_node = SLURMEnvironment.resolve_root_node_address(_variable("SLURM_STEP_NODELIST"))
    address = os.environ.get("MASTER_ADDR", LOOPBACK if _number("SLURM_STEP_NUM_NODES") == 1 else first_node)
    # Jobs and their steps can share a node. The range ends below the ports that Linux hands out itself.
    port = _number("MASTER_PORT", 15000 + (101 * _number("SLURM_JOB_ID") + _number("SLURM_STEP_ID")) % 15000)
    return Place(_number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS"), _number("SLURM_LOCALID"), address, port)


def _is_srun_task() -> bool:
    """SLURM_NTASKS would not do: a batch script has it too. Only the shell of `srun --pty` has a terminal."""
    return _number("SLURM_STEP_NUM_TASKS", 1) > 1 and not any(map(os.isatty, (0, 1, 2)))


def _variable(name: str) -> str:
    if name not in os.environ:
        raise ConfigError(
            f"the environment makes this process one of several, but lacks {name}. Start it with torchrun or srun, "
            "or unset WORLD_SIZE and SLURM_STEP_NUM_TASKS to train alone."
        )
    return os.environ[name]


def _number(name: str, default: int | None = None) -> int:
    if default is not None and name not in os.environ:
        return default
    if not (text := _variable(name)).isdecimal():
        raise ConfigError(f"the environment variable {name} must be a whole number; got {text!r}.")
    return int(text)


@cache  # a script's later runs meet in the same store
def _store(place: Place) -> Store:
    hosts = place.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    # Left to itself, the store listens on every interface.
    listener = socket.create_server((LOOPBACK, place.port)).detach() if hosts and place.address == LOOPBACK else None
    return TCPStore(
        place.address, place.port, is_master=hosts, timeout=TIMEOUT, wait_for_workers=False, master_listen_fd=listener
    )


def _unused_part(store: Store, place: Place) -> Store:
    """Keys under a prefix that rank 0 hands out afresh.

    torchrun keeps its store when it restarts the ranks, and gloo would dial the addresses of the dead ones.
    """
    token = secrets.token_hex(8)
    if place.rank > 0:
        store.set(f"asks/{place.rank}", token)
        token = store.get(f"answer/{token}").decode()
        store.add(f"heard/{token}", 1)
        return PrefixStore(token, store)
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    while store.add(f"heard/{token}", 0) < place.size - 1:
        if time.monotonic() > deadline:
            raise TimeoutError(f"not all had come after {TIMEOUT}.")
        for key in (f"asks/{rank}" for rank in range(1, place.size)):
            if store.check([key]):
                store.set(f"answer/{store.get(key).decode()}", token)
        time.sleep(0.05)
    return PrefixStore(token, store)
