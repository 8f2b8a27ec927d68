"""A worker from the inside: python -m lightning_marl.sweeps.serving DESCRIPTOR."""

import os
import queue
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from lightning_marl.errors import ConfigError, Interrupted, RunError
from lightning_marl.sweeps.worker import Task


def main(descriptor: int) -> int:
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning is for the parent, but reaches the whole job
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.set_inheritable(descriptor, False)
    connection, tasks, busy = Connection(descriptor), queue.SimpleQueue[Task | None](), threading.Event()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                task = connection.recv()
                busy.set()
                tasks.put(task)
        tasks.put(None)
        if busy.is_set():
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()
    while task := tasks.get():
        cause = None
        try:
            _train(task)
        except Interrupted as stop:
            return 128 + stop.signal_number
        except (ConfigError, RunError) as error:
            cause = str(error)
        except Exception as error:  # noqa: BLE001  (the log gets the traceback, and the parent the cause)
            traceback.print_exc()
            cause = f"{type(error).__name__}: {error}"
        busy.clear()
        with suppress(ConnectionError):  # the parent has asked it to stop
            connection.send(cause)
        if cause is not None:
            return 1
    return 0


def _train(task: Task) -> None:
    with task.open_log() as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())

    import torch

    from lightning_marl.runs.folder import RunFolder
    from lightning_marl.settings.sources import Source
    from lightning_marl.training.cluster import leave_job
    from lightning_marl.training.fit import fit, resume

    leave_job()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    place = f"process {os.getpid()} on {socket.gethostname()}, threads: {torch.get_num_threads()}"
    place += f", GPUs: {gpus}" if gpus else ""
    if RunFolder(task.path).config.exists():
        task.note(f"resuming in {place}")
        run = resume(task.path, overrides=Source("the sweep", "saved", task.changes))
    else:
        task.note(f"training in {place}")
        run = fit(out=task.path, overrides=Source("the sweep", "file", task.settings))
    task.note("{status} at step {steps}".format(**run.summary))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
