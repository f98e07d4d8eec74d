"""Every call to NVML. A reading is None, or empty, where the card or the container does not give it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import pynvml

from pipeline.faults import Fault


class PeakTflops(NamedTuple):
    fp32: float
    tf32: float
    half: float  # fp16 and bf16


# Dense rates from NVIDIA's data sheets, by whole words of a card's name. The first match counts.
_PEAKS = {
    r"\bH100 PCIe\b": PeakTflops(51, 378, 756),
    r"\bH[12]00 NVL\b": PeakTflops(60, 417, 835),
    r"\b(H100|G?H200)\b": PeakTflops(67, 494, 989),
    r"\bA100\b": PeakTflops(19.5, 156, 312),
}


class Throttle(StrEnum):
    """Why a card holds its clocks down."""

    POWER_CAP = "power cap"
    HARDWARE_SLOWDOWN = "hardware slowdown"
    TEMPERATURE = "temperature"
    OVERHEATING = "overheating"
    POWER_BRAKE = "power brake"


# The bits of nvmlClocksEventReasons.
_THROTTLE_BITS = {
    0x4: Throttle.POWER_CAP,
    0x8: Throttle.HARDWARE_SLOWDOWN,
    0x20: Throttle.TEMPERATURE,
    0x40: Throttle.OVERHEATING,
    0x80: Throttle.POWER_BRAKE,
}


class Memory(NamedTuple):
    """In bytes."""

    used: float
    free: float


@dataclass(frozen=True)
class Gpu:
    index: int  # CUDA's number for it, in the order of the PCI bus
    uuid: str
    name: str
    nvml_index: int  # NVML also counts the cards that this process may not open, and CUDA does not

    def peak_flops(self, precision: str) -> float | None:
        """Operations a second by the data sheet, for the models that are known."""
        for pattern, peaks in _PEAKS.items():
            if re.search(pattern, self.name):
                return {"fp32": peaks.fp32, "tf32": peaks.tf32}.get(precision, peaks.half) * 1e12
        return None

    def is_partitioned(self) -> bool:
        """Whether it is in MIG mode, in which a process gets only a slice of it."""
        modes = self._read(pynvml.nvmlDeviceGetMigMode)  # the current one, and the one after a reset
        return modes is not None and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE

    def sm_clock_mhz(self) -> float | None:
        return self._read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)

    def memory_clock_mhz(self) -> float | None:
        return self._read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM)

    def temperature_c(self) -> float | None:
        return self._read(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)

    def power_w(self) -> float | None:
        milliwatts = self._read(pynvml.nvmlDeviceGetPowerUsage)
        return None if milliwatts is None else milliwatts / 1000

    def joules(self) -> float | None:
        """The energy that it has used since the driver was loaded."""
        millijoules = self._read(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        return None if millijoules is None else millijoules / 1000

    def throttles(self) -> set[Throttle]:
        bits = self._read(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
        return {throttle for bit, throttle in _THROTTLE_BITS.items() if bits & bit}

    def busy_percent(self) -> float | None:
        rates = self._read(pynvml.nvmlDeviceGetUtilizationRates)
        return None if rates is None else rates.gpu

    def process_ids(self) -> set[int]:
        """The processes that compute on it. In a container these may be the host's ids."""
        return {process.pid for process in self._read(pynvml.nvmlDeviceGetComputeRunningProcesses) or []}

    def memory(self) -> Memory | None:
        info = self._read(pynvml.nvmlDeviceGetMemoryInfo)
        return None if info is None else Memory(info.used, info.free)

    def _read(self, getter: Callable[..., Any], *arguments: int) -> Any:
        return _or_none(lambda: getter(pynvml.nvmlDeviceGetHandleByIndex(self.nvml_index), *arguments))


class Inventory(NamedTuple):
    cards: list[Gpu]
    forbidden: int  # how many more there are that this process may not open, such as those of another Slurm job


def inventory() -> Inventory:
    """The host's cards. It has none where there is no driver, and a driver that is broken is a Fault."""
    try:
        pynvml.nvmlInit()
        total = pynvml.nvmlDeviceGetCount()
        cards: list[Gpu] = []
        for nvml_index in range(total):
            if card := _open(nvml_index, index=len(cards)):
                cards.append(card)
        return Inventory(cards, forbidden=total - len(cards))
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return Inventory([], forbidden=0)
        # Such as after a driver upgrade with no reboot. A night on the CPU would look like a pass.
        raise Fault(f"this host's GPUs are out of order: {error}") from None


def _open(nvml_index: int, index: int) -> Gpu | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(nvml_index)
        return Gpu(index, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), nvml_index)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
            return None
        raise


def driver_version() -> str:
    return _or_none(pynvml.nvmlSystemGetDriverVersion) or ""


def cuda_version() -> str:
    """The newest CUDA that the driver supports. NVML gives 12.8 as 12080."""
    number = _or_none(pynvml.nvmlSystemGetCudaDriverVersion)
    return f"{number // 1000}.{number % 1000 // 10}" if number else ""


def _or_none(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except pynvml.NVMLError:
        return None
