"""The host's cards, through NVML."""

import os
import platform
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pynvml

from pipeline.faults import Fault, FaultKind
from pipeline.results import Hardware

# Dense TFLOP/s from NVIDIA's data sheets: fp32, tf32, and either half precision. The first match counts.
_PEAKS = {
    r"H100 PCIe": (51, 378, 756),
    r"H[12]00 NVL": (60, 417, 835),
    r"H[12]00": (67, 494, 989),
    r"A100": (19.5, 156, 312),
}


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str

    def read(self, what: str, *args: Any) -> Any:
        """`nvmlDeviceGet<what>`, or None where this card or container does not tell."""
        call = getattr(pynvml, f"nvmlDeviceGet{what}")
        return _or_none(lambda: call(pynvml.nvmlDeviceGetHandleByIndex(self.index), *args))

    def peak_flops(self, precision: str) -> float | None:
        peaks = next((peaks for pattern, peaks in _PEAKS.items() if re.search(pattern, self.name)), None)
        return peaks[{"fp32": 0, "tf32": 1}.get(precision, 2)] * 1e12 if peaks else None


def _or_none(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except pynvml.NVMLError:
        return None


def installed() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [
            Gpu(index, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))
            for index, handle in enumerate(handles)
        ]
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return []
        # Such as after a driver upgrade with no reboot. A night on the CPU would look like a pass.
        raise Fault(f"this host's GPUs are out of order: {error}") from None


def visible() -> list[Gpu]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: indexes or UUIDs, up to the first that names no card."""
    cards, wanted = installed(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
        return cards
    if "MIG-" in wanted:
        raise Fault("a MIG slice cannot be leased; give nightbench a whole GPU", FaultKind.UNSUPPORTED)
    chosen: list[Gpu] = []
    for name in map(str.strip, wanted.split(",")):
        found = [card for card in cards if name == str(card.index) or (name[:4] == "GPU-" and name in card.uuid)]
        if len(found) != 1 or found[0] in chosen:
            break
        chosen += found
    return chosen


def gpu_count() -> int:
    try:
        return len(visible())
    except Fault:
        return 0


def hardware(cards: Sequence[Gpu]) -> Hardware:
    host = Hardware(model=_processor(), cpu=_processor(), host=socket.gethostname())
    if not cards:
        return host
    cuda = _or_none(pynvml.nvmlSystemGetCudaDriverVersion)
    names = sorted({card.name for card in cards})
    return host.but(
        model=f"{len(cards)} x {' and '.join(names)}" if len(cards) > 1 else names[0],
        driver=_or_none(pynvml.nvmlSystemGetDriverVersion) or "",
        cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else "",
    )


@cache
def _processor() -> str:
    named = re.search(r"^model name\s*: (?!unknown)(.+)", Path("/proc/cpuinfo").read_text(), re.M)
    return named[1].strip() if named else f"{platform.machine()} CPU"
