"""Real processes for fault tests. They are forked from one server that has done the slow imports."""

import ctypes
import fcntl
import gc
import multiprocessing
import os
import re
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.cli import main

MOUNTS, USERS, NETWORK = 0x20000, 0x10000000, 0x40000000  # CLONE_NEW* in <sched.h>
NOT_PERMITTED = 77
PATIENCE = 300  # seconds, and half the time after which ranks give up on each other

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(
    [
        *(f"lightning_marl.{name}" for name in ("training.fit", "callbacks", "cli.results")),
        *("matplotlib.backends.backend_agg", "pytest", "torch._dynamo", "torch.distributed.run"),
    ]
)
libc = ctypes.CDLL(None, use_errno=True)


class Fork:
    """Runs `function(*arguments)`, whose result is its exit status."""

    def __init__(self, log, function, arguments, environment, network):
        self._log = log
        self._process = _server.Process(target=_run, args=(log, function, arguments, environment, network))
        self._process.start()
        self.pid = self._process.pid

    @property
    def output(self):
        """Without the warning of PyTorch's store that it has no name server."""
        return re.sub(r".*\[c10d\] The hostname.*\n", "", self._log.read_text()) if self._log.exists() else ""

    @property
    def alive(self):
        return self._process.is_alive()

    def wait(self):
        self._process.join(PATIENCE)
        assert not self.alive, self.output
        if self._process.exitcode == NOT_PERMITTED:
            pytest.skip("this user may not create namespaces")
        return self._process.exitcode

    def wait_until(self, condition):
        wait_until(lambda: condition() or not self.alive)
        assert condition(), (self.wait(), self.output)

    def end(self):
        if self.alive:
            for pid in (*children(self.pid), self.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self._process.join()


def _run(log, function, arguments, environment, network):
    gc.freeze()  # a collection would copy every page that this process shares with the server
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for kind in ("user", "net") if network else ():
        assert libc.setns(os.open(f"/proc/{network}/ns/{kind}", os.O_RDONLY), 0) == 0
    sys.exit(function(*arguments))


def unshare(kind):
    """Move into new namespaces, as their root. Returns whether that was permitted."""
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    if libc.unshare(USERS | kind) != 0:
        return False
    try:
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    except PermissionError:
        return False
    return True


def hold_network():
    """Keep a network alive that has only loopback."""
    if not unshare(NETWORK):
        return NOT_PERMITTED
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS with IFF_UP
    print("ready", flush=True)
    return multiprocessing.parent_process().join()


def command(words, step=None, action=None):
    """The command line, with `action` run at the start of one iteration."""
    iterate = Algorithm.iterate

    def disturbed(algorithm, batch):
        if algorithm.iteration + 1 == step:
            action()
        return iterate(algorithm, batch)

    Algorithm.iterate = disturbed
    return main(words)


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def children(parent):
    return sorted(pid for pid, (_, its_parent) in _processes().items() if its_parent == parent)


def running(pids):
    return [pid for pid, (state, _) in _processes().items() if pid in pids and state != "Z"]


def _processes():
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            state, parent = Path("/proc", name, "stat").read_text().rpartition(")")[2].split()[:2]
        except (FileNotFoundError, ProcessLookupError):
            continue
        found[int(name)] = state, int(parent)
    return found
