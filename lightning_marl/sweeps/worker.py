"""A process that trains cells one after another, as its parent sees it. Nothing here imports PyTorch."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from lightning_marl.errors import RunError
from lightning_marl.sweeps.children import STOPS, Child

ERROR = "error: "
TAIL_BYTES = 8192


@dataclass(frozen=True)
class Task:
    """What it takes to train a cell: `settings` to begin it, or `changes` to resume it."""

    settings: dict[str, Any]
    changes: dict[str, Any]
    devices: int
    path: Path
    log: Path

    def open_log(self) -> BinaryIO:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        return self.log.open("ab")

    def note(self, text: str) -> None:
        self._write(f"[{datetime.now():%Y-%m-%d %H:%M:%S}] {text}")

    def fail(self, cause: str) -> None:
        self._write(ERROR + " ".join(cause.split())[: TAIL_BYTES // 8])

    def error(self) -> str | None:
        """Why the latest attempt failed, which is the last line of its log."""
        if not self.log.is_file():
            return None
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - TAIL_BYTES))
            last = file.read().decode(errors="replace").rstrip().rpartition("\n")[2]
        return last.removeprefix(ERROR) if last.startswith(ERROR) else None

    def _write(self, line: str) -> None:
        try:
            with self.open_log() as file:
                file.write(f"\n{line}\n".encode(errors="replace"))
        except OSError as error:
            raise RunError(f"cannot write {self.log}: {error.strerror}.") from error


@dataclass(frozen=True)
class Job:
    """Cells that train as one run. The first one's log takes its output.

    Attributes:
        helpers: the environment of each further process that trains a share of the seeds.
        forks: whether its processes may be forked.
    """

    tasks: Sequence[Task]
    helpers: Sequence[Mapping[str, str]] = ()
    forks: bool = False

    @property
    def is_joint(self) -> bool:
        return len(self.tasks) > 1 or bool(self.helpers)

    def note(self, text: str) -> None:
        for task in self.tasks:
            task.note(text)


class Worker:
    """A process that trains `job`, and then further ones until one fails, which saves importing PyTorch again.

    When the connection closes, as it also does if the parent dies, the worker stops at a checkpoint.

    Attributes:
        retries: whether the job that failed should be tried again, with each cell as an ordinary run.
    """

    def __init__(self, job: Job, environment: Mapping[str, str], inherit: Sequence[int] = ()) -> None:
        job.note("starting a worker")
        self.retries = False
        with job.tasks[0].open_log() as log:
            self.process = Child("serve", environment, job.forks, log, inherit)
        self.connection = self.process.connection
        self.assign(job)

    def assign(self, job: Job) -> None:
        self.job = job
        with suppress(ConnectionError):  # it has died, which `collect` reports
            self.connection.send(job)

    def collect(self) -> bool:
        """Wait for the job to end. Returns whether all went well; if not, the worker is gone and the log says why."""
        try:
            if (cause := self.connection.recv()) is None:
                return True
        except (EOFError, ConnectionError):
            cause = None
        status, job = self.end(), self.job
        if cause is None and (-status in STOPS or status - 128 in STOPS):
            job.note("stopped by a signal")
            return False
        # Cells that trained together may fit in memory apart, and an error may be the fault of only one.
        self.retries = len(job.tasks) > 1 or (job.is_joint and cause is not None)
        if cause is None and status < 0:
            memory = ", perhaps for want of memory" if status == -signal.SIGKILL else ""
            cause = f"its process was killed by signal {-status} ({signal.strsignal(-status)}){memory}."
        cause = cause or f"its process exited with status {status}."
        if self.retries:
            job.note(f"going on as an ordinary run, as the joint one failed: {' '.join(cause.split())}")
        else:
            job.tasks[0].fail(cause)
        return False

    def end(self) -> int:
        """Let it stop at a checkpoint, and return its exit status."""
        self.connection.close()
        status = self.process.wait()
        self.kill()  # whatever it started and left behind
        return status

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that has only zombies
            os.killpg(self.process.pid, signal.SIGKILL)
