"""One job to a GPU. A lease is a set of file locks, so the kernel returns it when its holder dies."""

import contextlib
import fcntl
import hashlib
import logging
import os
import random
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline import paths
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import count
from pipeline.gpus import allocation, discovery
from pipeline.gpus.nvml import Gpu
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

_RETRY_EVERY, _LOG_AFTER, _LOG_EVERY = 0.02, 5, 600  # seconds
_BACK_OFF_CHANCE = 0.002  # at each try, so about once in ten seconds


@dataclass(frozen=True)
class Lease:
    cards: list[Gpu]  # none: the case runs on the CPU
    cores: tuple[int, ...]
    locks: list[int]  # descriptors; whoever has a copy keeps the lease alive
    since: float

    @property
    def variables(self) -> dict[str, str]:
        """Variables that show a launch only its cards. They go by number, as some frameworks cannot read a UUID."""
        numbers = ",".join(str(card.index) for card in self.cards)
        return {"CUDA_VISIBLE_DEVICES": numbers, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    @property
    def gpu_seconds(self) -> float:
        return (time.monotonic() - self.since) * max(len(self.cards), 1) * allocation.node_count()


def usable(case: Case) -> list[Gpu]:
    """The cards that the case may be given: none where it runs on the CPU."""
    if case.gpus == 0:
        return []
    declared = case.executor.gpus
    cards = [] if declared == 0 else discovery.visible()[:declared]
    if case.executor.on_cluster and declared != 0:
        if len(cards) < case.gpus:
            raise Fault(f"it needs {count(case.gpus, 'GPU')}, and its job or pod was given {len(cards) or 'none'}")
        return cards[: case.gpus]
    if declared and not cards:
        raise Fault(f"executor {case.executor.name} declares {count(declared, 'GPU')}, but this host shows none")
    if case.gpus > max(len(cards), 1):
        raise Fault(f"it needs {case.gpus} GPUs, and this executor has {len(cards) or 'none'}", FaultKind.UNSUPPORTED)
    return cards


@contextlib.contextmanager
def lease(case: Case, limit: TimeLimit, cancelled: threading.Event) -> Iterator[Lease]:
    """Wait until the case's cards, or else the CPU, are free, and hold them for the `with` block."""
    cards = usable(case)
    if case.executor.on_slurm:  # the job's cards and cores are its own already
        if not allocation.nodes():
            raise Fault(f"executor {case.executor.name} runs its cases as Slurm jobs, and this process is not one")
        yield Lease(cards, tuple(sorted(os.sched_getaffinity(0))), [], time.monotonic())
        return
    host = [] if case.executor.gpus == 0 or not discovery.gpu_count() else discovery.installed()
    # Work on the CPU uses every core, so on a GPU host it keeps the cards' jobs out too.
    whole_host = case.exclusive or not cards
    if host:
        files = [_host_folder() / card.uuid for card in (host if whole_host else cards)]
    else:
        files = [paths.home() / "cpu.lease"]
    with _locked(files, len(files) if whole_host else case.gpus, limit, cancelled) as locks:
        mine = cards[: case.gpus] if whole_host else [card for card in cards if _host_folder() / card.uuid in locks]
        cores = tuple(sorted(os.sched_getaffinity(0))) if whole_host else _cores_of(mine, len(host))
        yield Lease(mine, cores, list(locks.values()), time.monotonic())


def foreseen(case: Case) -> Lease | None:
    """The place that `lease` will give, without its locks. None if there are several, or it is in use just now."""
    if len(usable(case)) > case.gpus:
        return None
    with contextlib.suppress(Fault), lease(case, TimeLimit().within(_RETRY_EVERY), threading.Event()) as free:
        return replace(free, locks=[])
    return None


@contextlib.contextmanager
def _locked(files: list[Path], wanted: int, limit: TimeLimit, cancelled: threading.Event) -> Iterator[dict[Path, int]]:
    """Lock `wanted` of the files, and yield their descriptors."""
    # Only the head of the queue gathers locks, so small jobs cannot starve one that needs several.
    queue = files[0].with_name(f"{hashlib.sha256(str(files).encode()).hexdigest()[:12]}.queue")
    head: dict[Path, int] = {}
    held: dict[Path, int] = {}
    log_at = time.monotonic() + _LOG_AFTER
    try:
        while True:
            limit.check()
            _gather([queue], 1, head)
            if head and _gather(files, wanted, held):
                break
            # Jobs that see different cards stand in different queues, and two heads could hold half each for ever.
            if random.random() < _BACK_OFF_CHANCE:
                _release(held, files)
            if time.monotonic() > log_at:
                log.info("waiting for another job to finish with this machine")
                log_at += _LOG_EVERY
            if cancelled.wait(_RETRY_EVERY):
                raise Fault("cancelled", FaultKind.CANCELLED)
        _release(head, [queue])
        yield held
    finally:
        _release(head, [queue])
        _release(held, files)


def _gather(files: Sequence[Path], wanted: int, held: dict[Path, int]) -> bool:
    """Add the locks that are free to `held`, without waiting, and say whether it now has `wanted`."""
    for file in files:
        if len(held) < wanted and file not in held:
            descriptor = _open(file)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held[file] = descriptor
            except BlockingIOError:
                os.close(descriptor)
    return len(held) == wanted


def _release(held: dict[Path, int], files: Sequence[Path]) -> None:
    for file in files:
        if file in held:
            os.close(held.pop(file))


def _open(file: Path) -> int:
    # Another user's file in a shared folder can be opened, but not with O_CREAT.
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(file, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o444)
        return descriptor
    return os.open(file, os.O_RDONLY | os.O_NOFOLLOW)


def _host_folder() -> Path:
    """The same for every user and every NIGHTBENCH_HOME, as they share the cards."""
    folder = Path(os.environ.get("NIGHTBENCH_LEASES") or "/tmp/nightbench-leases")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def _cores_of(cards: Sequence[Gpu], installed: int) -> tuple[int, ...]:
    """An equal share for each card, with the threads of a core, and the cores of a socket, kept together."""
    cores = sorted(os.sched_getaffinity(0), key=_socket_and_core)
    share = max(len(cores) // installed, 1)
    return tuple(sorted({cores[(card.index * share + n) % len(cores)] for card in cards for n in range(share)}))


def _socket_and_core(core: int) -> list[int]:
    topology = Path(f"/sys/devices/system/cpu/cpu{core}/topology")
    files = [topology / "physical_package_id", topology / "core_id"]
    return [*(int(file.read_text()) for file in files if file.exists()), core]
