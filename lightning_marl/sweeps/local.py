"""Training cells in processes on this machine."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing.connection import wait
from types import FrameType

import torch

from lightning_marl.sweeps.cells import ACCELERATOR, SETTLED, Cell
from lightning_marl.sweeps.packing import Pack, pack
from lightning_marl.sweeps.worker import Job, Worker
from lightning_marl.training.forking import usable_cores
from lightning_marl.training.launcher import handle_stop_signals

POLL_SECONDS = 0.1
WORKERS_PER_GPU = 4  # One run leaves a GPU mostly idle, but each process takes memory for its CUDA context.


def environments(cells: Sequence[Cell], workers: int | None) -> list[dict[str, str]]:
    """One for each worker."""
    devices = max(cell.task.devices for cell in cells)
    seeds = sum(len(cell.seeds) for cell in cells)
    return share(os.environ, seeds, workers, devices, usable_cores(), _gpus(cells))


def share(
    base: Mapping[str, str], cells: int, workers: int | None, devices: int, cores: int, gpus: int
) -> list[dict[str, str]]:
    """Divide the cores and the GPUs among at most `cells` workers, whose cells use up to `devices` each."""
    visible = base["CUDA_VISIBLE_DEVICES"].split(",") if "CUDA_VISIBLE_DEVICES" in base else list(map(str, range(gpus)))
    groups = [",".join(visible[first : first + devices]) for first in range(0, gpus - devices + 1, devices)]
    chosen = base.get("OMP_NUM_THREADS", "")
    threads = int(chosen) if chosen.isdigit() and int(chosen) else 1
    usual = max(1, cores // (threads * devices))
    if groups:  # NCCL can deadlock when two runs share their GPUs.
        usual = max(len(groups), min(usual, WORKERS_PER_GPU * len(groups))) if devices == 1 else len(groups)
    count = min(cells, workers or usual)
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
    # Further seeds are nearly free on a GPU, so a run is divided only to reach another one.
    lanes = len({slot.get("CUDA_VISIBLE_DEVICES") for slot in slots}) if _gpus(cells) else len(slots)
    waiting = deque(pack(cells, lanes, -(-len(slots) // lanes) if _gpus(cells) else len(slots)))
    workers, busy = dict[int, Worker](), dict[int, Pack]()

    def start(free: deque[int]) -> None:
        slot, taken = free.popleft(), waiting.popleft()
        helpers = [slots[free.popleft()] for _ in range(taken.processes - 1)]
        job = Job([cell.task for cell in taken.cells], helpers, all(cell.forks for cell in cells))
        show(f"{'resuming' if taken.cells[0].has_begun else 'starting'} {taken.cells[0].name}{_company(taken)}")
        busy[slot] = taken
        if slot in workers:
            workers[slot].assign(job)
        else:
            workers[slot] = Worker(job, slots[slot], [lock])

    def finish(slot: int) -> None:
        worker, done = workers[slot], busy.pop(slot).cells
        if not worker.collect():
            del workers[slot]
        elif not waiting:  # give back its memory
            workers.pop(slot).end()
        for cell in done:
            if worker.retries and cell.status() not in SETTLED:
                waiting.append(Pack([cell]))
            else:
                ended(cell)

    def kill_all() -> None:
        for worker in workers.values():
            worker.kill()

    with stop_requests(kill_all) as received:
        try:
            while (waiting or busy) and not received:
                free = deque(slot for slot in range(len(slots)) if slot not in busy)
                while free and waiting:
                    start(free)
                ready = wait([workers[slot].connection for slot in busy], POLL_SECONDS)
                for slot in [slot for slot in busy if workers[slot].connection in ready]:
                    finish(slot)
            if busy:
                show("Stopping the cells at a checkpoint. Ctrl-C again stops them at once.")
        finally:
            for worker in workers.values():
                worker.connection.close()
            for worker in workers.values():
                worker.end()
        for cell in (cell for each in busy.values() for cell in each.cells):
            cell.task.note("stopped with the sweep")
    return received[0] if received else 0


def _gpus(cells: Sequence[Cell]) -> int:
    """How many of them the cells can use."""
    return torch.cuda.device_count() if any(cell.settings[ACCELERATOR] != "cpu" for cell in cells) else 0


def _company(taken: Pack) -> str:
    if len(taken.cells) > 1:
        return f" and {len(taken.cells) - 1} more, as one run"
    return f", in {taken.processes} processes" if taken.processes > 1 else ""
