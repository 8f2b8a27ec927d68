"""A process that trains cells one after another, as its parent sees it. Nothing here imports PyTorch."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from lightning_marl.errors import RunError

ERROR = "error: "
TAIL_BYTES = 8192
# Inherited from a W&B trial, these would make all cells log to its run.
OF_ONE_RUN = ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH")
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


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


class Worker:
    """A process that trains `task`, and then further ones until one fails, which saves importing PyTorch again.

    When the connection closes, as it also does if the parent dies, the worker stops at a checkpoint.
    """

    def __init__(self, task: Task, environment: Mapping[str, str], inherit: Sequence[int] = ()) -> None:
        task.note("starting a worker")
        self.connection, theirs = multiprocessing.Pipe()
        with theirs, task.open_log() as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", f"{__package__}.serving", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={name: value for name, value in environment.items() if name not in OF_ONE_RUN},
                pass_fds=(theirs.fileno(), *inherit),
                start_new_session=True,  # so that a Ctrl-C reaches it only through the parent
            )
        self.assign(task)

    def assign(self, task: Task) -> None:
        self.task = task
        with suppress(ConnectionError):  # it has died, which `collect` reports
            self.connection.send(task)

    def collect(self) -> bool:
        """Wait for the task to end. Returns whether all went well; if not, the worker is gone and the log says why."""
        try:
            if (cause := self.connection.recv()) is None:
                return True
        except (EOFError, ConnectionError):
            cause = None
        status = self.end()
        if cause is None and (-status in STOPS or status - 128 in STOPS):
            self.task.note("stopped by a signal")
        elif cause is None and status < 0:
            memory = ", perhaps for want of memory" if status == -signal.SIGKILL else ""
            self.task.fail(f"its process was killed by signal {-status} ({signal.strsignal(-status)}){memory}.")
        else:
            self.task.fail(cause or f"its process exited with status {status}.")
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
