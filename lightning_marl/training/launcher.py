"""Starting one process per device on this machine, and watching over them.

Lightning's launcher reruns the calling script, which suits neither a notebook nor a function that returns a run.
Here the ranks meet through a file and talk over loopback only.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from lightning_marl.training.strategy import BACKENDS, TIMEOUT

STORE_VARIABLE = "LIGHTNING_MARL_STORE"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 20


def handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> dict[signal.Signals, Any]:
    """Returns the old handlers. Only the main thread can receive signals; elsewhere this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [number for number in STOP_SIGNALS if not (under_nohup and number == signal.SIGHUP)]
    return {number: signal.signal(number, handler) for number in numbers}


def run_ranks(arguments: Sequence[str], ranks: int, inherit: Sequence[int] = ()) -> list[int]:
    """Run `python *arguments` once per rank, passing signals on. Returns their exit statuses."""
    children: list[subprocess.Popen[bytes]] = []

    def forward(number: int, frame: FrameType | None) -> None:
        for child in children:
            child.send_signal(number)

    with tempfile.TemporaryDirectory() as scratch:
        old_handlers = handle_stop_signals(forward)
        try:
            for rank in range(ranks):
                environment = _environment(rank, ranks, Path(scratch) / "store")
                # In sessions of their own, the ranks get a Ctrl-C once, from here, and not from the terminal too.
                child = subprocess.Popen(
                    [sys.executable, "-P", *arguments],
                    stdin=subprocess.PIPE,
                    env=environment,
                    pass_fds=inherit,
                    start_new_session=True,
                )
                children.append(child)
            _wait(children)
        finally:
            for child in children:
                child.kill()
                child.communicate()
            for number, handler in old_handlers.items():
                signal.signal(number, handler)
    return [child.returncode for child in children]


def join_ranks(device_type: str) -> None:
    """In a child of `run_ranks`: meet the other ranks, and end if the parent does."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    rank, ranks = int(os.environ["LOCAL_RANK"]), int(os.environ["WORLD_SIZE"])
    device = torch.device("cuda", rank) if device_type == "cuda" else None
    if device is not None:
        torch.cuda.set_device(device)
    store = torch.distributed.FileStore(os.environ[STORE_VARIABLE], ranks)  # type: ignore[attr-defined]
    torch.distributed.init_process_group(
        BACKENDS[device_type], store=store, rank=rank, world_size=ranks, timeout=TIMEOUT, device_id=device
    )


def loopback_interface() -> str:
    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def _environment(rank: int, ranks: int, store: Path) -> dict[str, str]:
    loopback = loopback_interface()
    return {
        **os.environ,
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "NODE_RANK": "0",
        "WORLD_SIZE": str(ranks),
        STORE_VARIABLE: str(store),
    }


def _wait(children: Sequence[subprocess.Popen[bytes]]) -> None:
    """Until all have ended, or one has failed and the others have had time to follow."""
    deadline = float("inf")
    while None in (statuses := [child.poll() for child in children]) and time.monotonic() < deadline:
        # A rank that was stopped does not count, since the last one may have a large checkpoint to join.
        if any(status and status - 128 not in STOP_SIGNALS for status in statuses):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        time.sleep(0.05)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    shutil.rmtree(Path(os.environ[STORE_VARIABLE]).parent, ignore_errors=True)  # the ranks race to do this
    os._exit(1)
