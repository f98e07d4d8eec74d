"""Build several launches at the same time, as most of a launch on a GPU is spent before its first timed step.

Nothing is timed meanwhile. Each launch is frozen once it is built, and they then run one at a time.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pipeline.gpus import discovery, telemetry
from pipeline.gpus.leases import Lease
from pipeline.launchers.forked import ForkedLaunch
from pipeline.processes.memory import available_memory

T = TypeVar("T")

CORES_A_BUILD = 2  # With fewer, builds at the same time take as long as one after the other.
MOST_BUSY_CORES = 1.5  # One thread keeps one core busy, and a GPU driver's helpers add a little.
# A build may need more memory than the steps do, and a library that finds too little may choose slower kernels.
_MEMORY_MARGIN = 1.5
CONTEXT_BYTES = 2**30  # what CUDA itself takes on the card for each process


def at_once(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Run each task in a thread of its own. If some fail, the first one's error is raised once all have ended."""
    if len(tasks) < 2:
        return [task() for task in tasks]
    with ThreadPoolExecutor(len(tasks)) as threads:
        started = [threads.submit(task) for task in tasks]
    return [each.result() for each in started]


def most_builds(lease: Lease) -> int:
    """How many builds at once the lease has cores for."""
    return int(len(lease.cores) // CORES_A_BUILD)


def memory_needed(peak_memory: float | None, lease: Lease) -> float:
    """The bytes that should be free for one more launch with this peak, on the lease's card or else on the host."""
    context = CONTEXT_BYTES if lease.cards else 0
    return _MEMORY_MARGIN * (peak_memory or 0) + context


def is_worth_building_together(finished: ForkedLaunch) -> bool:
    """Whether later launches like this one come out the same, and sooner, if several are built at once.

    A build ends with its first steps. Where those use a pool of threads, two pools spin on the same cores while each
    waits for its slowest thread, and a step then takes some fifty times as long.
    """
    return finished.may_be_built_beside_others and finished.last_state.busy_cores <= MOST_BUSY_CORES


def room_for(finished: ForkedLaunch, lease: Lease) -> int:
    """How many more launches like this one may be built at once, now that it has ended."""
    # Forks of one interpreter share its layout in memory, which is accepted only where a new one is slow to start.
    is_worth_it = finished.server is not None and finished.server.worth_keeping
    # A frozen loader would fill its queue while the other launches run.
    if not is_worth_it or not is_worth_building_together(finished) or finished.has_loader:
        return 1
    state = finished.last_state
    # The jobs on the host's other cards may be counting on the same free memory at this moment.
    share_of_host = len(lease.cards) / max(discovery.gpu_count(), len(lease.cards)) if lease.cards else 1
    limits = [most_builds(lease), share_of_host * available_memory() / (_MEMORY_MARGIN * state.peak_host_memory)]
    if lease.cards:
        limits.append(telemetry.memory_used(lease.cards).free / memory_needed(state.peak_memory, lease))
    return max(int(min(limits)), 1)
