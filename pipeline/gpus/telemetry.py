"""Watch the leased cards. They are read between blocks of steps, so the watching never slows a step."""

import contextlib
import statistics
import time
from collections.abc import Sequence

import psutil
import pynvml

from pipeline.gpus.discovery import Gpu
from pipeline.results import Telemetry

# The power cap is how a healthy card runs heavy work: it is recorded, and spoils nothing.
_POWER_CAP = "power cap"
_REASONS = {0x4: _POWER_CAP, 0x8: "hardware slowdown", 0x20: "temperature", 0x40: "overheating", 0x80: "power brake"}
BUSY_PERCENT = 5
SETTLING = 1.5  # seconds for which NVML may still count work that has ended


class Watch:
    """The cards' state over one launch."""

    def __init__(self, cards: Sequence[Gpu]) -> None:
        self._cards = cards
        self._readings: dict[str, list[float]] = {}
        self._reasons: set[str] = set()
        self._before = _users(cards)
        self.intruders: set[int] = set()
        self.slowed_by: set[str] = set()  # at the last look

    def look(self) -> None:
        reasons = set()
        for card in self._cards:
            milliwatts = card.read("PowerUsage")
            for name, value in {
                "sm_clock_mhz": card.read("ClockInfo", pynvml.NVML_CLOCK_SM),
                "memory_clock_mhz": card.read("ClockInfo", pynvml.NVML_CLOCK_MEM),
                "temperature_c": card.read("Temperature", pynvml.NVML_TEMPERATURE_GPU),
                "power_w": milliwatts and milliwatts / 1000,
            }.items():
                if value is not None:
                    self._readings.setdefault(name, []).append(value)
            bits = card.read("CurrentClocksEventReasons") or 0
            reasons |= {reason for bit, reason in _REASONS.items() if bits & bit}
        self._reasons |= reasons
        self.slowed_by = reasons - {_POWER_CAP}
        if newcomers := _users(self._cards) - self._before:
            ours = {each.pid for each in (psutil.Process(), *psutil.Process().children(recursive=True))}
            # In a container NVML may give the host's ids, and then ours cannot be told from others.
            self.intruders |= newcomers - ours if newcomers & ours else set()
            self._before |= newcomers

    def joules(self) -> float | None:
        """A counter, over all the cards."""
        counters = [card.read("TotalEnergyConsumption") for card in self._cards]
        return sum(counters) / 1000 if counters and None not in counters else None

    def summary(self) -> Telemetry | None:
        medians = {name: statistics.median(values) for name, values in self._readings.items()}
        return Telemetry(**medians, throttled=sorted(self._reasons)) if self._cards else None


def _users(cards: Sequence[Gpu]) -> set[int]:
    return {process.pid for card in cards for process in card.read("ComputeRunningProcesses") or []}


def neighbour(cards: Sequence[Gpu]) -> str:
    """Who keeps the cards busy, if anyone. Ask only while none of our launches is working."""
    patience = time.monotonic() + SETTLING
    while busy := [card for card in cards if (rates := card.read("UtilizationRates")) and rates.gpu > BUSY_PERCENT]:
        if time.monotonic() > patience:
            return describe(_users(busy))
        time.sleep(0.05)
    return ""


def describe(pids: set[int]) -> str:
    names = []
    for pid in sorted(pids):
        names.append(f"pid {pid}")
        with contextlib.suppress(psutil.Error):
            names[-1] += f", {psutil.Process(pid).name()}"
    return "another process is busy on the GPU" + (f" ({'; '.join(names)})" if names else "")


def memory_used(cards: Sequence[Gpu]) -> tuple[float, float]:
    """The bytes used and free on the fullest card, or on the host without one."""
    if infos := [info for card in cards if (info := card.read("MemoryInfo"))]:
        return max(info.used for info in infos), min(info.free for info in infos)
    host = psutil.virtual_memory()
    return host.total - host.available, host.available
