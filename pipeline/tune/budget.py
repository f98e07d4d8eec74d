"""The GPUs that a tuning holds, and the GPU time that it has left."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from pipeline.faults import Fault
from pipeline.gpus.leases import usable
from pipeline.measure import Bench
from pipeline.measure.bench import leased
from pipeline.time_limit import TimeLimit

STARTUPS_WORTH_A_GPU = 10  # The budget must hold this many start-ups for each GPU that is taken.
_LEASE_PATIENCE = 0.1  # seconds. Only a GPU that is free now is worth taking.


def gpus_of(bench: Bench) -> int:
    """The GPU seconds that one second on this bench costs, over all its nodes. A CPU counts as one GPU."""
    return (len(bench.lease.cards) or 1) * bench.plan.side.case.nodes


class Budget:
    """Counts the GPU seconds of every bench, for as long as it is held."""

    def __init__(self, gpu_seconds: float, deadline: datetime | None, already_spent: float) -> None:
        self._total, self._deadline = gpu_seconds, deadline
        self._charged = already_spent
        self._held: list[Bench] = []

    @property
    def spent(self) -> float:
        return self._charged + sum(bench.lease.gpu_seconds for bench in self._held)

    @property
    def left(self) -> float:
        """The GPU seconds that both the budget and the deadline allow."""
        gpus = sum(map(gpus_of, self._held)) or 1
        return min(self._total - self.spent, TimeLimit.at(self._deadline).left * gpus)

    def charge(self, gpu_seconds: float) -> None:
        """Count time that was spent on a bench which is not held here."""
        self._charged += gpu_seconds

    @contextlib.contextmanager
    def holding(self, opening: contextlib.AbstractContextManager[Bench]) -> Iterator[Bench]:
        """Open a bench, and count its time."""
        with opening as bench:
            self._held.append(bench)
            try:
                yield bench
            finally:
                self.charge(self._held.pop().lease.gpu_seconds)

    @contextlib.contextmanager
    def with_free_gpus(self, first: Bench, most: int) -> Iterator[list[Bench]]:
        """Hold further benches on GPUs that are free now, as far as they pay. Yields all, `first` among them."""
        case = first.plan.side.case
        startup = first.lease.gpu_seconds  # All that it has done so far is to start the default.
        wanted = min(most, len(usable(case)) // gpus_of(first), self.left / startup / STARTUPS_WORTH_A_GPU)
        benches = [first]
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(Fault):  # The other GPUs are busy.
                while len(benches) + 1 <= wanted and not case.exclusive:
                    benches.append(stack.enter_context(self._free_bench(first)))
            yield benches

    @contextlib.contextmanager
    def _free_bench(self, like: Bench) -> Iterator[Bench]:
        with self.holding(leased(like.plan, like.servers, TimeLimit().within(_LEASE_PATIENCE))) as bench:
            bench.wait_until_alone(bench.limit)
            yield replace(bench, limit=like.limit)
