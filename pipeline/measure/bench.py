"""A case's place on the machine: its lease and its fork servers, for as many launches as the holder wants."""

import contextlib
import importlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pipeline import background
from pipeline.faults import Fault, FaultKind
from pipeline.gpus import telemetry
from pipeline.gpus.leases import Lease, foreseen, lease
from pipeline.launchers.command import CommandLaunch
from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure.record import ResultBuilder
from pipeline.measure.side_by_side import at_once
from pipeline.results import Params, Result
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit

RETRIES = 2  # after meeting a neighbour on the card
RETRY_AFTER = 5.0  # seconds
_LONGEST_EARLY_IMPORT = 120  # seconds; one that hangs must not use up the time of the launch that will report it
_NEEDED_UNDER_A_LEASE = ("scipy.special", "pipeline.formats.traces")  # they take most of a second to import


@dataclass(frozen=True)
class Bench:
    """A leased place on the machine, with the fork servers that launches there start from."""

    plan: PreparedSide
    lease: Lease
    servers: Servers
    limit: TimeLimit

    @property
    def shortest(self) -> float:
        """Seconds of steady steps that a launch is worth. One on a GPU costs far more to start."""
        return 1.0 if self.lease.cards else 0.3

    def start(
        self, changes: Params, *, timeout: float | None = None, checking: bool = False
    ) -> contextlib.AbstractContextManager[ActiveLaunch]:
        """One launch of the case with `changes`, built and waiting for its first step."""
        plan = replace(self.plan, side=replace(self.plan.side, tuned=changes))
        return self.launch(plan, self.limit.within(timeout or plan.side.case.timeout), checking=checking)

    def outputs(self, changes: Params, *, timeout: float | None = None) -> Result:
        """A launch of a fixed number of steps with dropout off: see its `launches[0].outputs` and `tolerance`."""
        with self.start(changes, timeout=timeout, checking=True) as running:
            running.steps(CHECKED_STEPS)
            return running.finish()

    @contextlib.contextmanager
    def launch(
        self, plan: PreparedSide, limit: TimeLimit, record: ResultBuilder | None = None, checking: bool = False
    ) -> Iterator[ActiveLaunch]:
        """Start a launch of the right kind. However it ends, `record` gets its log and what is known of it."""
        launch_type = ForkedLaunch if plan.side.case.target.stepwise else CommandLaunch
        running = launch_type(plan, self.lease, limit)
        try:
            with running:
                running.start(self.servers, checking)
                yield running
        finally:
            if record:
                record.add(running.result)
                record.add_log(running.log)

    def require_alone(self) -> None:
        """Raise a Fault if another process keeps the cards busy. Call it only while no launch of ours is working."""
        if busy := telemetry.neighbour(self.lease.cards):
            raise Fault(busy, FaultKind.CONTAMINATED)

    def wait_until_alone(self, limit: TimeLimit) -> None:
        """Give a neighbour a few seconds to leave the cards. It is a Fault if it stays."""
        for retry in range(RETRIES + 1):
            if not (busy := telemetry.neighbour(self.lease.cards)):
                return
            if retry == RETRIES or limit.left < 2 * RETRY_AFTER:
                raise Fault(busy, FaultKind.CONTAMINATED)
            time.sleep(RETRY_AFTER)


@contextlib.contextmanager
def open_bench(
    case: Case, *, deadline: datetime | None = None, run: str | None = None, revision: str | None = None
) -> Iterator[Bench]:
    """Build the case's environment and lease its place. Raises Fault where it cannot run here, or not in time."""
    limit = TimeLimit.at(deadline)
    plan = PreparedSide.make(Side(case, revision=revision), run, limit)
    with Servers() as servers, leased(plan, servers, limit, to_import=[plan]) as held:
        held.wait_until_alone(limit)
        yield held


@contextlib.contextmanager
def leased(
    plan: PreparedSide, servers: Servers, limit: TimeLimit, to_import: Sequence[PreparedSide] = ()
) -> Iterator[Bench]:
    """Wait for a lease for a side that is prepared already.

    The sides in `to_import` do their imports first if the place is known and free. A fork server is tied to its card
    and cores, and its imports would disturb whoever is measuring there.
    """
    if to_import and (place := foreseen(plan.side.case)):
        import_frameworks(to_import, place, servers, limit)
    background.wait()
    for module in _NEEDED_UNDER_A_LEASE:
        importlib.import_module(module)
    with lease(plan.side.case, limit, servers.closed) as held:
        yield Bench(plan, held, servers, limit)


def import_frameworks(plans: Sequence[PreparedSide], place: Lease, servers: Servers, limit: TimeLimit) -> None:
    """Start the sides' fork servers, all at the same time."""

    def start_server(plan: PreparedSide) -> None:
        case = plan.side.case
        with contextlib.suppress(Fault):  # The side's launch will meet it again, and can keep its log.
            recipe, _ = plan.how_to_start(place.cores, place.variables)
            servers.get(recipe, limit.within(min(case.timeout, _LONGEST_EARLY_IMPORT)))

    at_once([partial(start_server, plan) for plan in plans if plan.side.case.target.stepwise])
