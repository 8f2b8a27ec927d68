"""Training cells as Slurm jobs, through submitit.

Each submission is one job array with a name of its own, recorded before it is submitted. So a sweep that is run again
finds its jobs in the queue, whenever the earlier one died. The queue is read with squeue, as submitit's sacct needs an
accounting database.
"""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from lightning_marl.errors import ConfigError, RunError
from lightning_marl.files import write_atomically
from lightning_marl.formatting import counted
from lightning_marl.reports.study import listed
from lightning_marl.sweeps.cells import Cell
from lightning_marl.sweeps.children import OF_ONE_RUN
from lightning_marl.sweeps.local import stop_requests
from lightning_marl.sweeps.names import safe
from lightning_marl.sweeps.plan import MAX_CELLS, SlurmOptions
from lightning_marl.training.threads import chosen_here

MAX_POLL_SECONDS = 30
MAX_SILENT_POLLS = 10
# Such as SLURM_MEM_PER_CPU and SLURM_CPU_BIND are fatal to srun in a job of another size.
OF_THIS_JOB = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "SBATCH_JOB_NAME")
OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
NEVER_STARTS = r"Partition(Time|Node)Limit|PartitionConfig|PerJob|BadConstraints|Invalid|NotAllowed"


class Queue:
    """The jobs of the sweep in `out`."""

    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out.absolute() / "slurm"
        self._reasons: dict[str, list[str]] = {}  # why jobs are pending, as squeue last said

    def check_usable(self) -> None:
        if find_spec("submitit") is None:
            raise ConfigError("Slurm needs submitit. Install it with: pip install 'lightning-marl[slurm]'")
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if shutil.which(program) is None:
                raise ConfigError(f"this machine has no Slurm: {program} is missing. Try --launcher local.")
        if "%" in str(self.folder) or not str(self.folder).isprintable():
            raise ConfigError(f"Slurm cannot write logs in {self.folder}, as it expands %. Choose another --out.")

    def jobs(self) -> dict[str, tuple[str, str]]:
        """For each cell that is waiting or running: its job's id, and the fingerprint that it was submitted with."""
        records = {path.stem: path for path in self.folder.glob("*.json")}
        if not records or shutil.which("squeue") is None:  # the folder may have been copied off the cluster
            return {}
        listing = _call("squeue", "--noheader", "--all", "--array", "--format=%i %j %r", f"--name={','.join(records)}")
        lines = [line.split(maxsplit=2) for line in listing.splitlines()]
        submitted = {name: json.loads(records[name].read_bytes()) for name in {name for _, name, *_ in lines}}
        found, self._reasons = {}, {}
        for job, name, *reason in lines:
            cell, fingerprint = submitted[name][int(job.partition("_")[2] or 0)]
            found[cell] = job, fingerprint
            if reason not in ([], ["None"]):
                self._reasons.setdefault(reason[0], []).append(job)
        return found

    def submit(self, cells: Sequence[Cell], options: SlurmOptions, workers: int | None) -> list[str]:
        """Returns the jobs' ids."""
        import submitit
        from submitit.core.utils import FailedJobError

        from lightning_marl.sweeps.job import CellJob

        name = f"{safe(self.folder.parent.name)[:40]}-{secrets.token_hex(4)}"
        record = [[cell.name, cell.fingerprint] for cell in cells]
        write_atomically(self.folder / f"{name}.json", json.dumps(record).encode())
        resources = asdict(options)
        resources["time"] = resources.pop("timeout_min")
        resources["cpus_per_task"] = options.cpus_per_task or max(cell.task.devices for cell in cells)
        executor = submitit.SlurmExecutor(self.folder, resources.pop("max_num_timeout"))
        executor.update_parameters(
            **resources,
            job_name=name,
            array_parallelism=workers or MAX_CELLS,
            ntasks_per_node=1,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True},
            # From Slurm 22.05 on, srun does not inherit this from sbatch.
            srun_args=[f"--cpus-per-task={resources['cpus_per_task']}"],
        )
        for cell in cells:
            cell.task.note(f"submitting to Slurm as {name}")
        try:
            with _own_environment():
                jobs = executor.submit_array([CellJob(cell.task) for cell in cells])
        except FailedJobError as error:
            raise RunError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
        return [job.job_id for job in jobs]

    def watch(self, cells: Sequence[Cell], show: Callable[[str], object], ended: Callable[[Cell], None]) -> int:
        """Wait for the cells to leave the queue. Returns the signal that ended the wait, or 0."""
        left, began, silent, cancelled = list(cells), time.monotonic(), 0, False
        told: set[str] = set()
        with stop_requests(_give_up) as received:
            while left and received[:1] != [signal.SIGHUP]:  # a dropped connection must not cost the jobs their places
                try:
                    jobs = self.jobs()
                    if received and not cancelled and (ids := [jobs[c.name][0] for c in left if c.name in jobs]):
                        show("Cancelling the jobs, which stop at a checkpoint.")
                        _call("scancel", *ids)
                        cancelled, began = True, time.monotonic()
                except RunError as error:
                    if (silent := silent + 1) == MAX_SILENT_POLLS:
                        raise RunError(f"{error} The jobs go on; run the sweep again to wait for them.") from error
                    show(f"{error} Trying again.")
                else:
                    for reason in sorted(self._reasons.keys() - told):
                        show(_pending(self._reasons[reason], reason))
                    told.update(self._reasons)
                    for cell in left:
                        if cell.name not in jobs and not received:
                            self._explain_end(cell)
                            ended(cell)
                    left, silent = [cell for cell in left if cell.name in jobs], 0
                until = time.monotonic() + min(MAX_POLL_SECONDS, 1 + (time.monotonic() - began) / 20)
                while left and time.monotonic() < until and (cancelled or silent or not received):
                    time.sleep(0.1)
        return received[0] if received else 0

    def _explain_end(self, cell: Cell) -> None:
        if cell.status() in ("new", "unfinished"):
            cell.task.fail(
                "its job ended early: it was cancelled, ran out of memory, or timed out more than "
                f"slurm.max_num_timeout times. Slurm's own logs are in {self.out / self.folder.name}."
            )


def _pending(jobs: Sequence[str], reason: str) -> str:
    line = f"Slurm keeps {counted(len(jobs), 'job')} waiting ({listed(jobs, 3)}). Its reason: {reason}."
    if re.search(NEVER_STARTS, reason):
        line += " That will not pass by itself. Press Ctrl-C, change the file's slurm section, and run the sweep again."
    return line


@contextmanager
def _own_environment() -> Iterator[None]:
    """Jobs inherit this process's variables, so hide those that describe only this process or its own job."""
    names = [name for name in os.environ if name.startswith(OF_THIS_JOB) and not name.startswith(OF_THE_CLUSTER)]
    hidden = {name: os.environ.pop(name) for name in {*names, *OF_ONE_RUN, *chosen_here} & os.environ.keys()}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _call(*command: str) -> str:
    # A user's defaults, such as SQUEUE_PARTITION, could hide a job. In its own session it outlives a Ctrl-C.
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=plain, start_new_session=True)
    if done.returncode:
        raise RunError(f"{command[0]} failed: {' '.join(done.stderr.split()).rstrip('.')}.")
    return done.stdout


def _give_up() -> None:
    raise KeyboardInterrupt
