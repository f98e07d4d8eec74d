"""Compile several settings side by side, so that their trials find the compile cache warm."""

import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor

from pipeline.faults import Fault
from pipeline.formatting import count
from pipeline.gpus import telemetry
from pipeline.measure import Bench
from pipeline.measure.side_by_side import CONTEXT_BYTES
from pipeline.results import Params, Result
from pipeline.tune.budget import gpus_of
from pipeline.tune.knobs import changes, describe_setting
from pipeline.tune.launching import launch
from pipeline.tune.outputs import Reference, run_for_outputs

log = logging.getLogger(__name__)

# Each setting is two launches: one as it will be timed, and one with dropout off, for its outputs.
MOST_SETTINGS = 3
CORES_PER_SETTING = 5
PEAKS_PER_SETTING = 4  # Each of the two launches may need twice the default's peak memory,
CONTEXT_BYTES_PER_SETTING = 2 * CONTEXT_BYTES  # and each has a CUDA context.


class Precompiler:
    def __init__(self, bench: Bench, reference: Reference) -> None:
        self._bench, self._reference = bench, reference
        self._outputs: dict[str, Result] = {}

    def room(self) -> int:
        """How many settings the bench has the cores and the free memory to compile at once, at this moment."""
        lease = self._bench.lease
        if not lease.cards:
            return 0
        _, free_bytes = telemetry.memory_used(lease.cards)
        peak_memory = self._reference.result.value("peak_memory") or 0
        bytes_per_setting = PEAKS_PER_SETTING * peak_memory + CONTEXT_BYTES_PER_SETTING
        return min(len(lease.cores) // CORES_PER_SETTING, int(free_bytes // bytes_per_setting), MOST_SETTINGS)

    def compile(self, settings: list[Params], gpu_seconds: float) -> int:
        """Compile as many of the first settings as there is room for, and return how many. Nothing is timed meanwhile.

        A setting that fails here fails again in its trial, which records why.
        """
        bench = self._bench
        chosen = [changes(setting, self._reference.params) for setting in settings[: self.room()]]
        if not chosen:
            return 0
        limit = bench.limit.within(gpu_seconds / gpus_of(bench))
        log.info("compiling %s at once", count(len(chosen), "setting"))

        def for_timing(tuned: Params) -> None:
            with contextlib.suppress(Fault), launch(bench, tuned, limit) as running:
                running.steps(1)

        def for_outputs(tuned: Params) -> None:
            with contextlib.suppress(Fault):
                _, self._outputs[describe_setting(tuned)] = run_for_outputs(bench, tuned, limit)

        threads = ThreadPoolExecutor(2 * len(chosen))
        jobs = [threads.submit(build, tuned) for tuned in chosen for build in (for_timing, for_outputs)]
        threads.shutdown(wait=False)  # An interrupt must reach the bench, whose closing ends the launches.
        for job in jobs:
            job.result()
        return len(chosen)

    def outputs_of(self, tuned: Params) -> Result | None:
        """The outputs that compiling this setting gave, which saves its trial a launch."""
        return self._outputs.get(describe_setting(tuned))
