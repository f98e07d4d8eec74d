"""Slurm's commands: what a job asks for, and how it is submitted, looked up and cancelled.

Jobs go by a unique name and not by Slurm's id, so that one can be cancelled even if we died before learning its id.
"""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pipeline.errors import SetupError
from pipeline.masking import mask_text
from pipeline.suite import Case

_COMMAND_TIMEOUT = 120  # seconds; Slurm's commands give up on an absent controller well before this

# Slurm stores a job's variables, on some clusters for ever. So its commands see only what they and Python need to
# start. That also keeps out a surrounding job's SLURM_* and the filters of SQUEUE_* and SCANCEL_*.
_NEEDED_TO_START = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|LD_LIBRARY_PATH|PYTHON\w+|KRB5CCNAME|SBATCH_\w+|SLURM_(CONF\w*|CLUSTERS|JWT)"
)


class JobState(StrEnum):
    """The states that we tell apart, by Slurm's names. In any other, a job is waiting for its nodes."""

    RUNNING = "RUNNING"
    COMPLETING = "COMPLETING"  # how it ended is not shown yet
    COMPLETED = "COMPLETED"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"  # of any of its processes, such as one trial of a tuning
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    DEADLINE = "DEADLINE"
    TIMEOUT = "TIMEOUT"
    PREEMPTED = "PREEMPTED"
    NODE_FAIL = "NODE_FAIL"
    BOOT_FAIL = "BOOT_FAIL"
    FORGOTTEN = "FORGOTTEN"  # ours: it ended so long ago that Slurm no longer lists it


_ON_ITS_NODES = {JobState.RUNNING, JobState.COMPLETING}
_ENDED = set(JobState) - _ON_ITS_NODES


@dataclass(frozen=True)
class Status:
    state: str
    reason: str = ""  # why it waits, in Slurm's words
    preempted: bool = False  # also in the grace time, in which it still runs but its steps have been signalled

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def is_queued(self) -> bool:
        return not self.has_ended and self.state not in _ON_ITS_NODES


def slots(case: Case) -> int:
    """How much of its executor's `gpus` a case's job takes. A node's CPUs count as one."""
    return min((case.gpus_to_request or 1) * case.nodes, case.executor.gpus or 1)


def resources(case: Case, seconds: float) -> list[str]:
    """The options of `sbatch` that say what a case's job needs. A `time` in the executor's table replaces `seconds`."""
    table = dict(case.executor.slurm or {})
    gpu_type = table.pop("gpu-type", None)
    minutes = max(math.ceil(seconds / 60), 1)  # to Slurm, 0 means no limit
    options: dict[str, object] = {"comment": mask_text(case.name), "exclusive": case.exclusive, "time": minutes}
    options |= table
    if gpus := case.gpus_to_request:
        wanted = f"gpu:{gpu_type}:{gpus}" if gpu_type else f"gpu:{gpus}"
        options["gres"] = f"{wanted},{table['gres']}" if "gres" in table else wanted
    else:
        options = {name: value for name, value in options.items() if not name.endswith("-per-gpu")}
    options |= {"nodes": case.nodes, "ntasks-per-node": 1}
    return [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value is not False
    ]


def submit(
    name: str, options: Sequence[str], argv: Sequence[str], *, cwd: Path, log: Path, variables: Mapping[str, str]
) -> str:
    """Submit a job, and return its id. Slurm must not start it again by itself, as we count the attempts."""
    log_pattern = str(log).replace("%", "%%")
    ours = [f"--job-name={name}", f"--chdir={cwd}", f"--output={log_pattern}", "--export=ALL", "--no-requeue"]
    said = _call("sbatch", "--parsable", *options, *ours, f"--wrap=exec {shlex.join(argv)}", variables=variables)
    return said.stdout.strip().rpartition("\n")[2].partition(";")[0]


def try_out(options: Sequence[str]) -> str:
    """Ask whether and when such a job would start, without submitting it. Returns Slurm's answer."""
    return _words(_call("sbatch", "--test-only", *options, "--wrap=true"))


def status(name: str) -> Status:
    fields = "--Format=State:|,PreemptTime:|,Reason:"
    listed = _call("squeue", "--me", "--all", "--states=all", f"--name={name}", "--noheader", fields).stdout.strip()
    if not listed:
        return Status(JobState.FORGOTTEN)
    state, preempt_time, reason = (field.strip() for field in listed.splitlines()[0].split("|", 2))
    return Status(state, reason, preempted=preempt_time[:1].isdigit())


def cancel(name: str) -> None:
    """Cancel the job of that name, if there is one."""
    _call("scancel", f"--user={os.getuid()}", f"--name={name}")


def host_names(node_list: str) -> list[str]:
    """Spell out a list such as "gpu[1-4]"."""
    return _call("scontrol", "show", "hostnames", node_list).stdout.split()


def nodes_answer(node_count: int) -> bool:
    """Whether every node of this job can still run a program. Slurm itself takes minutes to miss one."""
    argv = ["srun", "--overlap", "--mpi=none", f"--nodes={node_count}", f"--ntasks={node_count}", "true"]
    try:
        _call(*argv, variables=os.environ)
    except SetupError:
        return False
    return True


def _call(*argv: str, variables: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Run one of Slurm's commands. If it fails, the SetupError holds Slurm's own words."""
    needed = {name: value for name, value in os.environ.items() if _NEEDED_TO_START.fullmatch(name)}
    try:
        done = subprocess.run(
            argv,
            env=needed | dict(variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT,
        )
    except FileNotFoundError:
        raise SetupError(f"there is no program {argv[0]}; run this on a machine that can submit Slurm jobs") from None
    except subprocess.TimeoutExpired:
        raise SetupError(f"{argv[0]} gave no answer in {_COMMAND_TIMEOUT} s") from None
    if done.returncode:
        raise SetupError(_words(done) or f"{argv[0]} exited with status {done.returncode}")
    return done


def _words(done: subprocess.CompletedProcess[str]) -> str:
    return "; ".join(line.strip() for line in (done.stdout + done.stderr).splitlines() if line.strip())
