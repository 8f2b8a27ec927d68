"""What submitit runs for one cell. Nothing here imports PyTorch."""

import os
import signal
import sys
import time
from dataclasses import dataclass
from types import FrameType

from submitit.helpers import DelayedSubmission

from lightning_marl.api.sweeps.worker import Task, Worker
from lightning_marl.errors import RunError

WARNING = signal.SIGUSR2  # submitit asks Slurm for it ahead of the time limit, and requeues on it
LINGER_SECONDS = 3


@dataclass
class Job:
    task: Task

    def __call__(self) -> None:
        threads = max(1, int(os.environ.get("SLURM_CPUS_PER_TASK", "1")) // self.task.devices)
        worker, warned = Worker(self.task, {"OMP_NUM_THREADS": str(threads), **os.environ}), False

        def save_first(number: int, frame: FrameType | None) -> None:
            nonlocal warned
            warned = True
            worker.process.terminate()

        requeue = signal.signal(WARNING, save_first)
        if worker.collect():
            worker.end()
            return
        if not (warned or self.task.error()):
            time.sleep(LINGER_SECONDS)  # on pre-emption, some clusters send the warning after their SIGTERM
        if warned and callable(requeue):
            requeue(WARNING, None)
        if cause := self.task.error():
            raise RunError(cause)
        sys.exit(128 + signal.SIGTERM)  # Slurm requeues a job that it pre-empts, and not one that was cancelled

    def checkpoint(self) -> DelayedSubmission:
        """What submitit requeues. The state is all in the cell's folder."""
        return DelayedSubmission(self)
