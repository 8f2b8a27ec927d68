"""Training cells in processes on this machine."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing.connection import wait
from types import FrameType

import torch

from lightning_marl.sweeps.cells import ACCELERATOR, Cell
from lightning_marl.sweeps.worker import Worker
from lightning_marl.training.launcher import handle_stop_signals

POLL_SECONDS = 0.1


def environments(cells: Sequence[Cell], workers: int | None) -> list[dict[str, str]]:
    """One for each worker."""
    on_gpus = any(cell.settings[ACCELERATOR] != "cpu" for cell in cells)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    devices = max(cell.task.devices for cell in cells)
    return share(os.environ, len(cells), workers, devices, cores, torch.cuda.device_count() * on_gpus)


def share(
    base: Mapping[str, str], cells: int, workers: int | None, devices: int, cores: int, gpus: int
) -> list[dict[str, str]]:
    """Divide the cores and the GPUs among workers whose cells use up to `devices` each."""
    visible = base["CUDA_VISIBLE_DEVICES"].split(",") if "CUDA_VISIBLE_DEVICES" in base else list(map(str, range(gpus)))
    groups = [",".join(visible[first : first + devices]) for first in range(0, gpus - devices + 1, devices)]
    chosen = base.get("OMP_NUM_THREADS", "")
    threads = int(chosen) if chosen.isdigit() and int(chosen) else 1
    count = min(cells, workers or len(groups) or max(1, cores // (threads * devices)))
    common = {"OMP_NUM_THREADS": "1", **base}
    return [common | ({"CUDA_VISIBLE_DEVICES": groups[n % len(groups)]} if groups else {}) for n in range(count)]


@contextmanager
def stop_requests(again: Callable[[], None]) -> Iterator[list[int]]:
    """Collect the stop signals in the list that is yielded. A second Ctrl-C calls `again`."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            again()
        received.append(number)

    old_handlers = handle_stop_signals(note)
    try:
        yield received
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)


def train_locally(
    cells: Sequence[Cell],
    slots: Sequence[Mapping[str, str]],
    lock: int,
    show: Callable[[str], object],
    ended: Callable[[Cell], None],
) -> int:
    """Returns the signal that stopped it, or 0. The workers hold `lock` too, until the last has saved."""
    waiting, workers, busy = deque(cells), dict[int, Worker](), dict[int, Cell]()

    def kill_all() -> None:
        for worker in workers.values():
            worker.kill()

    with stop_requests(kill_all) as received:
        try:
            while (waiting or busy) and not received:
                for slot in (slot for slot in range(len(slots)) if waiting and slot not in busy):
                    cell = busy[slot] = waiting.popleft()
                    show(f"{'resuming' if cell.has_begun else 'starting'} {cell.name}")
                    if slot in workers:
                        workers[slot].assign(cell.task)
                    else:
                        workers[slot] = Worker(cell.task, slots[slot], [lock])
                ready = wait([workers[slot].connection for slot in busy], POLL_SECONDS)
                for slot in [slot for slot in busy if workers[slot].connection in ready]:
                    if not workers[slot].collect():
                        del workers[slot]
                    elif not waiting:  # give back its memory
                        workers.pop(slot).end()
                    ended(busy.pop(slot))
            if busy:
                show("Stopping the cells at a checkpoint. Ctrl-C again stops them at once.")
        finally:
            for worker in workers.values():
                worker.connection.close()
            for worker in workers.values():
                worker.end()
        for cell in busy.values():
            cell.task.note("stopped with the sweep")
    return received[0] if received else 0
