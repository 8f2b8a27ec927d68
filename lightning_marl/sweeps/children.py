"""Starting a sweep's processes: forked where that is safe, which saves importing PyTorch again, or else afresh."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from multiprocessing.connection import Connection
from typing import BinaryIO
from weakref import WeakSet

from lightning_marl.training.forking import can_fork

SERVING = f"{__package__}.serving"
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Inherited from a process that logs to W&B, these would make all cells log to its run, or through its local service.
OF_ONE_RUN = ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_SERVICE")
# A process learns that the other end has gone only once every copy of that end is closed.
not_inherited = WeakSet[Connection]()


class Child:
    """A process that calls a function of `serving` with the other end of `connection`.

    Args:
        may_fork: whether its work is possible in a forked process.
        log: takes its output. It then has a session of its own, so that a Ctrl-C reaches it only through its parent.
        inherit: descriptors that it keeps open.
    """

    def __init__(
        self,
        function: str,
        environment: Mapping[str, str],
        may_fork: bool,
        log: BinaryIO | None = None,
        inherit: Sequence[int] = (),
    ) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        not_inherited.add(self.connection)
        variables = {name: value for name, value in environment.items() if name not in OF_ONE_RUN}
        self._process: subprocess.Popen[bytes] | multiprocessing.process.BaseProcess
        with theirs:
            if may_fork and can_fork():
                context = multiprocessing.get_context("fork")
                self._process = context.Process(target=_forked, args=(function, theirs, variables, log))
                self._process.start()
            else:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-u", "-m", SERVING, function, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=variables,
                    pass_fds=(theirs.fileno(), *inherit),
                    start_new_session=log is not None,
                )
        assert self._process.pid is not None
        self.pid: int = self._process.pid

    def terminate(self) -> None:
        self._process.terminate()

    def wait(self) -> int:
        """Its exit status, which is negative if a signal ended it."""
        if isinstance(self._process, subprocess.Popen):
            return self._process.wait()
        self._process.join()
        return self._process.exitcode or 0


def _forked(function: str, connection: Connection, environment: Mapping[str, str], log: BinaryIO | None) -> None:
    """Leave behind what a fresh process would not have."""
    if log is not None:
        os.setsid()
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for number in (each for each in STOPS if signal.getsignal(each) != signal.SIG_IGN):
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    for each in not_inherited:
        each.close()
    os.environ.clear()
    os.environ.update(environment)
    if "torch" in sys.modules:
        sys.modules["torch"].seed()
        import_module("numpy.random").seed()
    sys.exit(getattr(import_module(SERVING), function)(connection))
