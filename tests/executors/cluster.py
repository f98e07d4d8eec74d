"""A real Slurm with two nodes, on this machine.

Slurm's daemons listen on every interface, so they and their jobs run in a network namespace of their own, which leads
nowhere. The tests stay outside: the `sbatch` and `squeue` on their PATH enter it first. So a job cannot reach the
tests' database either.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from pipeline.processes.process import Process
from tests.waiting import wait_until

CLIENTS = ["sbatch", "squeue", "scancel", "scontrol", "sinfo"]
NODES = ["n1", "n2"]

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
EnforcePartLimits=ALL
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
KillWait=2
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=2 Gres=gpu:1
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=2 Gres=gpu:1
PartitionName=main Nodes=n1,n2 Default=YES MaxTime=120 PriorityTier=1
PartitionName=graceful Nodes=n1,n2 GraceTime=30 PriorityTier=1
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
PartitionName=closed Nodes=n1,n2 State=DOWN
"""

# Slurm counts a GPU only if a device file stands for it. No job finds a card behind these.
GPUS = "NodeName=n1 Name=gpu File=/dev/zero\nNodeName=n2 Name=gpu File=/dev/full\n"

# Slurm resolves no address on a machine that has only loopback. Both ends of the pair stay inside.
START = """
set -e
hostname localhost
ip link set lo up
ip link add one type veth peer name other
ip address add 192.0.2.1/24 dev one
ip link set one up
munged --foreground --force --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munged.pid --seed-file=seed &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D &
slurmd -D -N n1 &
slurmd -D -N n2 &
touch started
wait
"""


def require(*programs, root=False):
    """Skip a test that this machine cannot run. In CI, which installs all that the tests need, fail it."""
    lacking = [program for program in programs if not shutil.which(program)]
    if root and os.geteuid() != 0:
        lacking.append("root")
    if lacking:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs {', '.join(lacking)}; see .ci/run")


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.variables = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "SLURM_CONF": f"{folder}/slurm.conf"}

    def call(self, *argv):
        done = subprocess.run(argv, env=os.environ | self.variables, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def jobs(self, *options, field="%i"):
        """One field of each job that is queued or running."""
        return self.call("squeue", "--noheader", f"--format={field}", *options).split()

    def wait_until_idle(self, seconds=60):
        wait_until(lambda: not self.jobs(), seconds, every=0.2)
        states = ["sinfo", "--noheader", "--partition=main", "--format=%t"]
        wait_until(lambda: self.call(*states) == "idle", seconds, every=0.2)


@contextlib.contextmanager
def running_cluster():
    require("munged", "slurmctld", "slurmd", "srun", "ip", "unshare", "nsenter", *CLIENTS, root=True)
    with tempfile.TemporaryDirectory(prefix="slurm-") as name:  # short, since it holds sockets
        folder = Path(name)
        for inner in ("bin", "state", *(f"spool-{node}" for node in NODES)):
            (folder / inner).mkdir()
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "gres.conf").write_text(GPUS)
        (folder / "munge.key").touch(mode=0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))

        cluster = Cluster(folder)
        variables = {"PATH": os.environ["PATH"], "SLURM_CONF": cluster.variables["SLURM_CONF"]}
        with Process.spawn(
            ["unshare", "--net", "--uts", "sh", "-c", START], variables=variables, cwd=folder
        ) as daemons:
            wait_until(lambda: (folder / "started").exists() or daemons.ends_within(0), 30)
            assert not daemons.ends_within(0), daemons.log
            for client in CLIENTS:
                script = f'#!/bin/sh\nexec nsenter --target {daemons.pid} --net --uts {shutil.which(client)} "$@"\n'
                (folder / "bin" / client).write_text(script)
                (folder / "bin" / client).chmod(0o755)
            cluster.wait_until_idle()
            yield cluster
