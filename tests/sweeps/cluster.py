"""A real one-node Slurm, in namespaces of its own: its only network is loopback, and it ends with its first process."""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.sweeps.parts import wait_until

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip", "ss")
NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=120
JobRequeue=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
PartitionName=closed Nodes=localhost State=DOWN
"""
# Slurm resolves addresses with AI_ADDRCONFIG, which does not count 127.0.0.1. Closing the input ends everything.
START = """\
set -e
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
munged --force --key-file=$PWD/munge.key --socket=$PWD/munge.socket --pid-file=$PWD/munged.pid \
    --log-file=$PWD/munged.log --seed-file=$PWD/munged.seed
slurmctld -D </dev/null &
slurmd -D </dev/null &
touch started
read -r _
"""


def why_no_cluster():
    if missing := [program for program in PROGRAMS if shutil.which(program) is None]:
        return f"a test Slurm needs {', '.join(missing)} (Debian: slurmctld slurmd slurm-client munge iproute2)"
    if os.geteuid() != 0:
        return "a test Slurm needs root"
    trial = subprocess.run([*NAMESPACES, "true"], capture_output=True, text=True)
    return f"a test Slurm needs namespaces: {trial.stderr}" if trial.returncode else None


class Cluster:
    """`environment` lets a process outside submit jobs, list them and cancel them."""

    def __init__(self, folder, pid):
        self.enter = ["nsenter", f"--net=/proc/{pid}/ns/net", f"--uts=/proc/{pid}/ns/uts"]
        self.config = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.environment = self.config | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
        for name in ("sbatch", "squeue", "scancel"):
            (folder / "bin" / name).write_text(
                f'#!/bin/sh\nexec {shlex.join([*self.enter, shutil.which(name)])} "$@"\n'
            )
            (folder / "bin" / name).chmod(0o755)

    def run(self, *command, check=True):
        done = subprocess.run([*self.enter, *command], env=os.environ | self.config, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def hurry(self, job):
        """Cut a requeued job's wait of two minutes. Slurm would kill one that restarted in the second that it ended."""
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now+3")

    def jobs(self, columns="%i"):
        return self.run("squeue", "--noheader", "--array", f"--format={columns}").splitlines()


@contextmanager
def one_node_slurm():
    with tempfile.TemporaryDirectory(prefix="slurm-") as name:
        folder = Path(name)
        for inner in ("state", "spool", "bin"):
            (folder / inner).mkdir()
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        with (
            (folder / "daemons.log").open("wb") as log,
            subprocess.Popen(
                [*NAMESPACES, "bash", "-c", START],
                cwd=folder,
                env=os.environ | {"SLURM_CONF": str(folder / "slurm.conf")},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            ) as first,
        ):
            cluster = Cluster(folder, first.pid)

            def is_up():
                assert first.poll() is None, (folder / "daemons.log").read_text()
                return (folder / "started").exists() and "idle" in cluster.run("sinfo", "--noheader", check=False)

            wait_until(is_up, explain=(folder / "daemons.log").read_text)
            yield cluster
