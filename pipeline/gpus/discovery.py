"""Find the host's cards, and say which of them nightbench may use."""

import os
import platform
import re
import socket
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pipeline.faults import Fault, FaultKind
from pipeline.gpus import allocation, nvml
from pipeline.gpus.nvml import Gpu
from pipeline.results import Hardware

_NO_MIG = "a MIG slice cannot be leased; give nightbench a whole GPU"


def installed() -> list[Gpu]:
    """All the cards that this process is allowed to open."""
    return nvml.inventory().cards


def visible() -> list[Gpu]:
    """The cards that may be leased. Where they are meant to exist and cannot be had, that is a Fault."""
    inventory, wanted = nvml.inventory(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is not None and wanted.strip() in ("", "-1"):
        return []
    if "MIG-" in (wanted or ""):
        raise Fault(_NO_MIG, FaultKind.UNSUPPORTED)
    cards = inventory.cards if wanted is None else _named(inventory.cards, wanted)
    if not cards and inventory.forbidden:
        raise Fault("this process has no permission to use its GPUs; check its access to /dev/nvidia*")
    # Inside a container that was given a slice, NVML shows the whole card that it belongs to.
    whole = [card for card in cards if not card.is_partitioned()]
    given_a_slice = re.search(r"MIG-|\d:\d", os.environ.get("NVIDIA_VISIBLE_DEVICES", ""))
    if cards and (not whole or (given_a_slice and whole == cards)):
        raise Fault(_NO_MIG, FaultKind.UNSUPPORTED)
    return whole


def _named(cards: list[Gpu], wanted: str) -> list[Gpu]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: numbers or the starts of UUIDs, up to the first that names no card."""
    chosen: list[Gpu] = []
    for name in map(str.strip, wanted.split(",")):
        if name.startswith("GPU-"):
            found = [card for card in cards if card.uuid.startswith(name)]
        else:
            found = [card for card in cards if str(card.index) == name]
        if len(found) != 1 or found[0] in chosen:
            break
        chosen += found
    return chosen


def gpu_count() -> int:
    """How many cards may be leased: none where they are out of order."""
    try:
        return len(visible())
    except Fault:
        return 0


def hardware(cards: Sequence[Gpu]) -> Hardware:
    """What a result that was measured on these cards, or on the CPU without any, is filed under."""
    on_one_node = _hardware_of_node(cards)
    nodes = allocation.node_count()
    return on_one_node.but(model=f"{nodes} nodes of {on_one_node.model}") if nodes > 1 else on_one_node


def _hardware_of_node(cards: Sequence[Gpu]) -> Hardware:
    host = Hardware(model=_processor(), cpu=_processor(), host=socket.gethostname())
    if not cards:
        return host
    names = " and ".join(sorted({card.name for card in cards}))
    model = f"{len(cards)} x {names}" if len(cards) > 1 else names
    return host.but(model=model, driver=nvml.driver_version(), cuda=nvml.cuda_version())


@cache
def _processor() -> str:
    named = re.search(r"^model name\s*: (?!unknown)(.+)", Path("/proc/cpuinfo").read_text(), re.M)
    return named[1].strip() if named else f"{platform.machine()} CPU"
