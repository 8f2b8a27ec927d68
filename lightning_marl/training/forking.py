"""Using further cores in forked processes, which need not import PyTorch again. Nothing here imports it."""

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

from lightning_marl.training.startup import owns_process

T = TypeVar("T")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def can_fork() -> bool:
    """A forked process would inherit a user's whole program, and the locks of threads that it does not have."""
    if not (owns_process() and sys.platform == "linux"):
        return False
    try:
        threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    except OSError:  # One of them has just ended.
        return False
    return sum(not name.startswith("jemalloc") for name in threads) == 1  # PyArrow's allocator is prepared for a fork.


@contextmanager
def in_background(jobs: Sequence[Callable[[], T]]) -> Iterator[Callable[[], list[T]]]:
    """Begin jobs that have no side effects on the other cores, and yield a function that returns their results.

    That function runs a job itself if no other process has. So a job's errors and warnings arise here, as usual.
    """
    count = min(len(jobs), cores) if (cores := usable_cores()) > 1 and can_fork() else 0
    readers: list[Connection] = []

    def results() -> list[T]:
        done: dict[int, T] = {}
        for reader in readers:
            try:
                done |= reader.recv()
            except (EOFError, OSError):  # Its process has died.
                continue
        return [done[number] if number in done else job() for number, job in enumerate(jobs)]

    with ExitStack() as stack:
        for first in range(count):
            reader, writer = multiprocessing.Pipe(duplex=False)
            readers.append(stack.enter_context(reader))
            share = dict(list(enumerate(jobs))[first::count])
            process = multiprocessing.get_context("fork").Process(target=_work, args=(share, writer, readers))
            with writer:
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield results


def _work(jobs: dict[int, Callable[[], T]], writer: Connection, readers: Sequence[Connection]) -> None:
    """Send the results of the jobs that went without an error or a warning."""
    for stop in (signal.SIGINT, signal.SIGPIPE):  # A Ctrl-C, or the parent's end, stops it without a traceback.
        signal.signal(stop, signal.SIG_DFL)
    for reader in readers:
        reader.close()
    done = {}
    for number, job in jobs.items():
        with warnings.catch_warnings(record=True) as warned:
            try:
                result = job()
            except Exception:  # noqa: BLE001  (the parent runs it again, and meets the error itself)
                break
        if not warned:
            done[number] = result
    writer.send(done)
