"""A sweep's processes from the inside: python -m lightning_marl.sweeps.serving FUNCTION DESCRIPTOR."""

import os
import queue
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from lightning_marl.errors import ConfigError, Interrupted, RunError
from lightning_marl.sweeps.children import Child, not_inherited
from lightning_marl.sweeps.worker import Job
from lightning_marl.training.lockstep import Lockstep
from lightning_marl.training.startup import claim_process, importing


def serve(connection: Connection) -> int:
    """Train the parent's jobs, until one fails. Only the first may have helpers."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning is for the parent, but reaches the whole job
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    not_inherited.add(connection)
    try:
        job: Job | None = connection.recv()
    except (EOFError, OSError):
        return 0
    assert job is not None
    if job.helpers and job.forks:
        _import_training()  # once for all, and before this process has a second thread
    helpers = [Child("assist", environment, job.forks) for environment in job.helpers]
    jobs, busy = queue.SimpleQueue[Job | None](), threading.Event()
    busy.set()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                job = connection.recv()
                busy.set()
                jobs.put(job)
        jobs.put(None)
        if busy.is_set():
            os.kill(os.getpid(), signal.SIGTERM)
            for helper in helpers:
                helper.terminate()

    threading.Thread(target=listen, daemon=True).start()
    while job is not None:
        cause = None
        try:
            _train(job, helpers if job.helpers else [])
        except Interrupted as stop:
            return 128 + stop.signal_number
        except (ConfigError, RunError) as error:
            cause = str(error)
        except Exception as error:  # noqa: BLE001  (the log gets the traceback, and the parent the cause)
            traceback.print_exc()
            cause = f"{type(error).__name__}: {error}"
        finally:
            for helper in helpers:
                helper.connection.close()
        busy.clear()
        with suppress(ConnectionError):  # the parent has asked it to stop
            connection.send(cause)
        if cause is not None:
            return 1
        job = jobs.get()
    return 0


def assist(connection: Connection) -> int:
    """Train a share of a worker's seeds. The worker hears of any error, and reports it."""
    _import_training()
    from lightning_marl.sweeps.joint import follow

    leader = Lockstep([connection], leads=False)
    try:
        follow(leader)
    except Interrupted as stop:
        return 128 + stop.signal_number
    except (ConfigError, RunError) as error:
        leader.give_up(0, error)
        return 1
    return 0


def _import_training() -> None:
    with importing():
        import_module("lightning_marl.sweeps.joint")
        from lightning_marl.training.cluster import leave_job

    leave_job()


def _train(job: Job, helpers: Sequence[Child]) -> None:
    first = job.tasks[0]
    with first.open_log() as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())

    _import_training()
    import torch

    from lightning_marl.runs.folder import RunFolder
    from lightning_marl.settings.sources import Source
    from lightning_marl.sweeps.joint import lead
    from lightning_marl.training.fit import fit, resume

    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    place = f"process {os.getpid()} on {socket.gethostname()}, threads: {torch.get_num_threads()}"
    place += f", GPUs: {gpus}" if gpus else ""
    place += f", helped by {', '.join(str(each.pid) for each in helpers)}" if helpers else ""
    place += f", as one of {len(job.tasks)} cells whose output is in {first.log.name}" if job.tasks[1:] else ""
    for task in job.tasks:
        task.note(f"{'resuming' if RunFolder(task.path).config.exists() else 'training'} in {place}")
    if job.is_joint:
        lead(job.tasks, Lockstep([each.connection for each in helpers]))
    elif RunFolder(first.path).config.exists():
        resume(first.path, overrides=Source("the sweep", "saved", first.changes))
    else:
        fit(out=first.path, overrides=Source("the sweep", "file", first.settings))
    for task in job.tasks:
        task.note("{status} at step {steps}".format(**RunFolder(task.path).read_summary()))


if __name__ == "__main__":
    claim_process()
    os.set_inheritable(descriptor := int(sys.argv[2]), False)
    sys.exit({"serve": serve, "assist": assist}[sys.argv[1]](Connection(descriptor)))
