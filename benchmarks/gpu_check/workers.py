"""Running checks in other processes, so that one that fails, crashes or hangs costs only its own result."""

import faulthandler
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Result = dict[str, Any]
PASSED, FAILED, TIMED_OUT, NOT_RUN = "passed", "failed", "timed out", "not run"
LOG_TAIL = 8000  # bytes


def serve(checks: Mapping[str, Callable[[], Result]]) -> None:
    """The worker's side: it answers each name on its input with a line of results."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the checks print goes to the log.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    for name in sys.stdin:
        with tempfile.TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as folder, chdir(folder):
            try:
                result = {"status": PASSED, **checks[name.strip()]()}
            except Exception as error:  # noqa: BLE001  (it is the result)
                traceback.print_exc()
                result = {"status": FAILED, "error": f"{type(error).__name__}: {error}"}
        print(json.dumps(result), file=answers, flush=True)


@dataclass(frozen=True)
class Pool:
    """Workers that run `command` in `folder`, and may spend `limit` seconds on a check."""

    command: Sequence[str]
    environment: Mapping[str, str]
    folder: Path
    limit: float

    def run(self, names: Sequence[str], size: int, deadline: float) -> Generator[tuple[str, Result], None, None]:
        """Yields results as they come. No check begins after `deadline`, and none goes on."""
        waiting, workers = deque(names), list[_Worker]()
        try:
            while workers or (waiting and time.monotonic() < deadline):
                while waiting and len(workers) < size and time.monotonic() < deadline:
                    workers.append(_Worker(self))
                    workers[-1].begin(waiting.popleft())
                answered = select.select(workers, [], [], 0.1)[0]
                for worker in list(workers):
                    if worker not in answered and time.monotonic() < min(worker.began + self.limit, deadline):
                        continue
                    result = worker.result(worker in answered)
                    yield worker.name, result
                    # A failure can leave CUDA unusable in its process, so the next check gets a fresh one.
                    if result["status"] == PASSED and waiting and time.monotonic() < deadline:
                        worker.begin(waiting.popleft())
                    else:
                        workers.remove(worker)
                        worker.end()
        finally:
            for worker in workers:
                worker.end()


class _Worker:
    def __init__(self, pool: Pool) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._process = subprocess.Popen(
            pool.command,
            cwd=pool.folder,
            env=pool.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._names, self._answers = self._process.stdin, self._process.stdout

    def fileno(self) -> int:
        return self._answers.fileno()

    def begin(self, name: str) -> None:
        self.name, self.began = name, time.monotonic()
        self._log.truncate(0)
        with suppress(BrokenPipeError):  # `result` then finds that it has ended
            self._names.write(f"{name}\n".encode())

    def result(self, has_answered: bool) -> Result:
        result: Result
        if not has_answered:
            self._process.send_signal(signal.SIGUSR1)  # It logs where each thread stands.
            time.sleep(0.2)
            result = {"status": TIMED_OUT}
        elif line := self._answers.readline():
            result = json.loads(line)
        else:
            result = {"status": FAILED, "error": f"its process ended with status {self._process.wait()}"}
        result["seconds"] = round(time.monotonic() - self.began, 1)
        if result["status"] != PASSED:
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - LOG_TAIL))
            result["log"] = self._log.read().decode(errors="replace").splitlines()
        return result

    def end(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A process that hangs in the driver cannot be killed.
            self._process.wait(2)
        for file in (self._names, self._answers, self._log):
            file.close()
