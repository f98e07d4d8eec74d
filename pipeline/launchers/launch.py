"""What every kind of launch has in common. `forked` and `command` hold the two kinds."""

import socket
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from pipeline.faults import Fault, FaultKind
from pipeline.gpus import discovery, telemetry
from pipeline.gpus.leases import Lease
from pipeline.launchers.container import scratch_folder
from pipeline.launchers.servers import Server, Servers
from pipeline.launchers.side import PreparedSide
from pipeline.launchers.step_record import StepRecord
from pipeline.masking import Mask
from pipeline.results import Params, Result
from pipeline.time_limit import TimeLimit

CHECKED_STEPS = 3  # the fingerprint is made of what these return
TELEMETRY_EVERY = 0.2  # seconds between two readings of the cards


class ActiveLaunch(ABC):
    """One launch, seen from the host. Every method may raise Fault. Leaving the `with` block ends its processes.

    Call `start`, then `run_for` or `steps` as often as needed, then `finish`.
    """

    def __init__(self, plan: PreparedSide, lease: Lease, limit: TimeLimit) -> None:
        self.plan = plan
        self.limit = limit
        blank = plan.side.blank(hardware=discovery.hardware(lease.cards))
        self.result: Result = blank.but(software=plan.software)  # what is known so far
        self.params: Params = plan.side.params  # once started, with the defaults; `${NAME}` stays unresolved
        self.timing = StepRecord()
        self.items = 1.0  # that one step processes; known once it has started
        self.outputs: list[float] = []
        self.setup_time = 0.0
        self.overlaps = False  # a step leaves work running when it returns
        self.same_core = False  # start each block of steps on one core, as cores differ in speed for seconds on end
        self.reserve = 0.0  # seconds of the limit that slow steps should leave to later launches
        self.server: Server | None = None  # the one that it was forked from
        self._lease = lease
        self._mask = Mask(plan.variables)
        parent = scratch_folder() if plan.container else None
        self._scratch = tempfile.TemporaryDirectory(prefix="nightbench-", dir=parent, ignore_cleanup_errors=True)
        self._reads = Path(self._scratch.name, ".reads")  # its processes list here the user's files that they open
        self._watch = telemetry.Watch(lease.cards)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def start(self, servers: Servers, checking: bool = False) -> None:
        """Get ready for the first step. A `checking` launch only yields outputs to compare, so dropout is off."""

    @abstractmethod
    def steps(self, count: int = 1) -> list[float]:
        """Take more steps, and return their seconds. There are `count` of them where the target is `stepwise`."""

    @abstractmethod
    def run_for(self, seconds: float) -> None:
        """Run until there are about that many seconds of steady steps, or the time limit is near."""

    @abstractmethod
    def finish(self) -> Result:
        """The result of this launch alone, from the steps taken so far."""

    @property
    def samples(self) -> list[float]:
        """The seconds of every step so far."""
        return self.timing.samples

    @property
    def steady(self) -> list[float]:
        """The samples that count."""
        return self.timing.steady

    @property
    @abstractmethod
    def peak_memory(self) -> float:
        """Bytes, so far."""

    @property
    @abstractmethod
    def log(self) -> str:
        """The end of what it has printed, masked."""

    @abstractmethod
    def pause(self, paused: bool = True) -> None:
        """Freeze it while another launch has its turn, or let it go on."""

    def run_again(self) -> bool:
        """Get ready for another `run_for` and `finish`, which count as a launch, where a service stays up for that."""
        return False

    def trace(self, steps: int, path: Path) -> None:
        """Write a Chrome trace. The profiler leaves the process slower, so no timed step may follow."""
        raise Fault("only a workload that is driven step by step can be traced")

    def fewest_steps(self) -> int:
        """How many steps a block needs in order to run as a long loop would."""
        return 1

    @property
    def throttled(self) -> bool:
        """Whether a card was slowed down when it was last read."""
        return bool(self._watch.slowed_by)

    def dismiss(self) -> None:
        """Let it begin to end, so that several launches can end at the same time. `close` must still follow."""
        self.pause(False)

    def close(self) -> None:
        self._scratch.cleanup()

    def _require_no_intruders(self) -> None:
        if self._watch.intruders:
            raise Fault(telemetry.describe(self._watch.intruders), FaultKind.CONTAMINATED)

    def _throttle_reasons(self) -> str:
        return ", ".join(self.result.telemetry.throttled) if self.result.telemetry else ""

    def _require_own_files(self) -> None:
        """Record what it has read. It is a Fault if that was another side's files."""
        self.result = self.result.but(software=self.plan.software_after(self._reads))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
