"""A small job that tells `doctor` whether a node can do an executor's work."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TypeVar

from pipeline import paths
from pipeline.errors import SetupError
from pipeline.executors import jobs
from pipeline.faults import Fault
from pipeline.gpus import allocation, discovery, leases
from pipeline.results import Hardware, now
from pipeline.suite import Case

PATIENCE = timedelta(seconds=20)  # in the queue
_SECONDS = 60

Found = TypeVar("Found")


@dataclass(frozen=True)
class Node:
    name: str
    hardware: Hardware
    cores: int


def visit(case: Case) -> Node:
    """Look at a node that the case could get. Raises Fault if no job ran, and SetupError if the node is not fit."""
    with tempfile.NamedTemporaryFile(dir=paths.cache()) as marker:
        return on_a_node(partial(_look, marker_in_cache=Path(marker.name)), case)


def on_a_node(look: Callable[[Case], Found], case: Case) -> Found:
    """Call `look` in the smallest job that is like the case's."""
    small = case.but(nodes=1, gpus=min(case.gpus, 1), exclusive=False)
    return jobs.run(jobs.Work(partial(look, small), small, _SECONDS, deadline=now() + PATIENCE))


def _look(case: Case, marker_in_cache: Path) -> Node:
    [name] = allocation.nodes()
    for path, folder in ((marker_in_cache, paths.cache()), (case.suite or case.root, case.root)):
        if not path.exists():
            raise SetupError(f"the node {name} does not share {folder} with this machine")
    try:
        cards = leases.usable(case)
    except Fault as fault:
        raise SetupError(f"on the node {name}, {fault.reason}") from None
    return Node(name, discovery.hardware(cards), len(os.sched_getaffinity(0)))
