"""The parts of a launch that run on the other nodes of a Slurm job. Each is a step of that job, started by `srun`.

The first node's part is an ordinary child process. Only its cards are watched, and only its output is read.
"""

import contextlib
import os
import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pipeline import worker
from pipeline.faults import Fault
from pipeline.gpus import allocation
from pipeline.launchers.servers import Recipe, Worker
from pipeline.processes.process import Process
from pipeline.time_limit import TimeLimit

# A step gets all that the job has on its node. It shares that with the node's other ranks, and the other side's.
_SRUN = ["srun", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--quiet"]


def first_address() -> str:
    """Where the ranks of all nodes meet."""
    return socket.gethostname() if allocation.node_count() > 1 else "127.0.0.1"


def node_of(rank: int, rank_count: int) -> int:
    """The number of the node that a rank runs on. Neighbouring ranks share a node."""
    return rank * allocation.node_count() // rank_count


def variables_of(node: int, port: int) -> dict[str, str]:
    """What tells a command on one of several nodes how to meet the others. The names are PyTorch's."""
    if allocation.node_count() == 1:
        return {}
    values = {"NNODES": allocation.node_count(), "NODE_RANK": node, "MASTER_ADDR": first_address(), "MASTER_PORT": port}
    return {name: str(value) for name, value in values.items()}


def start_command(node: int, argv: Sequence[str], variables: Mapping[str, str], cwd: Path) -> Process:
    """Run a command on another node. It travels in a variable, as Slurm's accounting stores the arguments of `srun`."""
    shell = ["sh", "-c", 'eval "unset NIGHTBENCH_COMMAND; exec $NIGHTBENCH_COMMAND"']
    with_command = {**variables, "NIGHTBENCH_COMMAND": shlex.join(argv)}
    return Process.spawn(_on_node(node, shell), variables=with_command, cwd=cwd)


@contextlib.contextmanager
def own_copy(report: Path, node: int) -> Iterator[Path]:
    """A file for one node to append to, which is added to `report` afterwards. NFS loses appends from two nodes."""
    copy = report.with_name(f"{report.name}.{node}")
    copy.touch()
    try:
        yield copy
    finally:
        with report.open("ab") as file:
            file.write(copy.read_bytes())


def have_ended(commands: Sequence[Process], seconds: float) -> bool:
    """Whether a command has ended on all nodes, or else wait that long.

    The first to fail raises a Fault at once, as the others may be waiting for it for ever.
    """
    running = []
    for node, command in enumerate(commands):
        if not command.ends_within(0):
            running.append(command)
        elif command.wait(TimeLimit()) != 0:
            death = Fault.death(command.status, command.log)
            raise Fault(f"node {node}: {death.reason}", death.kind)
    if running:
        running[0].ends_within(seconds)
    return not running


def start_rank(node: int, recipe: Recipe) -> Worker:
    """Start one rank of a built-in on another node. `srun` carries its requests and answers."""
    argv = _on_node(node, [str(recipe.python), str(Path(worker.__file__).with_name("__main__.py")), "remote"])
    ours, theirs = socket.socketpair()
    with os.fdopen(theirs.detach(), "wb") as stream:
        process = Process.spawn(argv, variables=dict(recipe.variables), cwd=recipe.cwd, stdin=stream, stdout=stream)
    return Worker(process, ours)


def _on_node(node: int, argv: list[str]) -> list[str]:
    return [*_SRUN, "--nodes=1", "--ntasks=1", f"--nodelist={allocation.nodes()[node]}", *argv]
