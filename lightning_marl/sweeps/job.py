"""What submitit runs for one cell. Nothing here imports PyTorch."""

import os
import signal
import sys
import time
from dataclasses import dataclass
from types import FrameType

from submitit.helpers import DelayedSubmission

from lightning_marl.errors import RunError
from lightning_marl.sweeps.children import STOPS
from lightning_marl.sweeps.worker import Job, Task, Worker

WARNING = signal.SIGUSR2  # submitit asks Slurm for it ahead of the time limit, and requeues on it
LINGER_SECONDS = 3


@dataclass
class CellJob:
    task: Task

    def __call__(self) -> None:
        threads = max(1, int(os.environ.get("SLURM_CPUS_PER_TASK", "1")) // self.task.devices)
        received: list[int] = []
        worker = None

        def save_first(number: int, frame: FrameType | None) -> None:
            received.append(number)
            if worker is not None:
                worker.process.terminate()

        # Slurm may signal this process alone, and submitit would ignore SIGTERM.
        requeue = signal.signal(WARNING, save_first)
        for number in STOPS:
            signal.signal(number, save_first)
        worker = Worker(Job([self.task]), {"OMP_NUM_THREADS": str(threads), **os.environ})
        if received:
            worker.process.terminate()
        if worker.collect():
            worker.end()
            return
        if not (WARNING in received or self.task.error()):
            time.sleep(LINGER_SECONDS)  # on pre-emption, some clusters send the warning after their SIGTERM
        if WARNING in received and callable(requeue):
            requeue(WARNING, None)
        if cause := self.task.error():
            raise RunError(cause)
        # Slurm requeues a job that it pre-empts, and not one that was cancelled.
        sys.exit(128 + next((number for number in received if number in STOPS), signal.SIGTERM))

    def checkpoint(self) -> DelayedSubmission:
        """What submitit requeues. The state is all in the cell's folder."""
        return DelayedSubmission(self)
