"""Watch the leased cards. They are read between blocks of steps, so the watching never slows a step."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence

import psutil

from pipeline.containers import process as containers
from pipeline.gpus.nvml import Gpu, Memory, Throttle
from pipeline.results import Telemetry

BUSY_PERCENT = 5  # above this, a card that we leave idle has another user
SETTLING = 1.5  # seconds for which NVML may still count work that has ended


class Watch:
    """The cards' state over one launch."""

    def __init__(self, cards: Sequence[Gpu]) -> None:
        self.intruders: set[int] = set()  # other processes that came onto the cards meanwhile
        self.slowed_by: set[Throttle] = set()  # at the last poll
        self._cards = cards
        self._readings: dict[str, list[float]] = defaultdict(list)  # by field of Telemetry
        self._throttles: set[Throttle] = set()
        self._known_users = _users(cards)

    def poll(self) -> None:
        """Read the cards once."""
        throttles: set[Throttle] = set()
        for card in self._cards:
            readings = {
                "sm_clock_mhz": card.sm_clock_mhz(),
                "memory_clock_mhz": card.memory_clock_mhz(),
                "temperature_c": card.temperature_c(),
                "power_w": card.power_w(),
            }
            for name, value in readings.items():
                if value is not None:
                    self._readings[name].append(value)
            throttles |= card.throttles()
        self._throttles |= throttles
        # The power cap is how a healthy card runs heavy work: it is recorded, and spoils nothing.
        self.slowed_by = throttles - {Throttle.POWER_CAP}
        self._find_intruders()

    def _find_intruders(self) -> None:
        users = _users(self._cards)
        newcomers = users - self._known_users
        if not newcomers:
            return
        this_process = psutil.Process()
        ours = {process.pid for process in (this_process, *this_process.children(recursive=True))}
        ours |= containers.process_ids()
        # In a container NVML may give the host's ids. Then none of them is ours, and they tell nothing.
        if users & ours:
            # A process of ours may have ended between the two readings, so the cards are read again.
            self.intruders |= (newcomers - ours) & _users(self._cards)
        self._known_users |= newcomers

    def joules(self) -> float | None:
        """The sum of the cards' energy counters, if all have one."""
        counters = [card.joules() for card in self._cards]
        if not counters or None in counters:
            return None
        return sum(counter or 0 for counter in counters)

    def summary(self) -> Telemetry | None:
        if not self._cards:
            return None
        medians = {name: statistics.median(values) for name, values in self._readings.items()}
        return Telemetry(**medians, throttled=sorted(throttle.value for throttle in self._throttles))


def _users(cards: Sequence[Gpu]) -> set[int]:
    return {pid for card in cards for pid in card.process_ids()}


def neighbour(cards: Sequence[Gpu]) -> str:
    """Say who keeps the cards busy, or nothing. Ask only while none of our launches is working."""
    settled_at = time.monotonic() + SETTLING
    while busy := [card for card in cards if (card.busy_percent() or 0) > BUSY_PERCENT]:
        if time.monotonic() > settled_at:
            return describe(_users(busy))
        time.sleep(0.05)
    return ""


def describe(pids: set[int]) -> str:
    """The reason of a result that these processes contaminated."""
    sentence = "another process is busy on the GPU"
    return f"{sentence} ({'; '.join(map(_describe_process, sorted(pids)))})" if pids else sentence


def _describe_process(pid: int) -> str:
    try:
        return f"pid {pid}, {psutil.Process(pid).name()}"
    except psutil.Error:
        return f"pid {pid}"


def memory_used(cards: Sequence[Gpu]) -> Memory:
    """The memory of the fullest card, or of the host where there is none."""
    if readings := [memory for card in cards if (memory := card.memory())]:
        return Memory(used=max(each.used for each in readings), free=min(each.free for each in readings))
    host = psutil.virtual_memory()
    return Memory(used=host.total - host.available, free=host.available)
