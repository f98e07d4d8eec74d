"""One trial on real hardware: time a setting, drop it if it loses, and check its outputs if it takes the lead."""

import contextlib
import logging
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

from pipeline.faults import Fault
from pipeline.formatting import count, quantity
from pipeline.gpus import telemetry
from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.launchers.side import Side
from pipeline.launchers.warmup import MOST_STEPS
from pipeline.measure import Bench
from pipeline.measure.record import ResultBuilder
from pipeline.results import Params, Result, same_outputs
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit
from pipeline.tune import Trial, steps
from pipeline.tune.knobs import changes
from pipeline.tune.outcome import spelled

log = logging.getLogger(__name__)

CORES_A_COMPILE, MOST_COMPILES = 5, 3  # each is two launches: one to be timed, and one for its outputs
BLOCK = 0.1  # seconds of steps between looks at a trial
HUNG = 30  # times slower than the steps before them, and warm steps are taken to hang


class TrialRunner:
    """Runs the trials of one case, each on a bench that no other trial is using."""

    reference: Result  # the default, with dropout off
    default: Params  # as it ran, with the workload's own defaults
    items: float  # of the default's step

    def __init__(self, bench: Bench, run: str) -> None:
        self.case, self._run = bench.plan.side.case, run
        self.idle: SimpleQueue[Bench] = SimpleQueue()
        self.idle.put(bench)
        self._checked: dict[str, Result] = {}

    def learn_default(self, bench: Bench, record: ResultBuilder, seconds: float) -> None:
        """Twice, as a workload that is random by nature has no outputs to hold another setting to."""
        limit = bench.limit.within(seconds)
        for _ in range(2):
            running, result = self._outputs(bench, {}, limit, record)
            record.add(result)
            self.default, self.items = running.params, _items(running, result)
            if not running.outputs:
                break
        self.reference = record.result

    def room_to_compile(self, bench: Bench) -> int:
        """How many settings the bench has the cores and the memory to compile at once."""
        each = 4 * (self.reference.value("peak_memory") or 0) + 2**31
        free = telemetry.memory_used(bench.lease.cards)[1] if bench.lease.cards else 0
        return min(len(bench.lease.cores) // CORES_A_COMPILE, int(free // each), MOST_COMPILES)

    def precompile(self, bench: Bench, settings: list[Params], gpu_seconds: float) -> int:
        """Nothing is timed meanwhile. A setting that fails here fails again in its trial, which records why."""
        chosen = [changes(setting, self.default) for setting in settings[: self.room_to_compile(bench)]]
        limit = bench.limit.within(gpu_seconds / len(bench.lease.cards))
        log.info("compiling %s at once", count(len(chosen), "setting"))

        def build(tuned: Params, checking: bool) -> None:
            with contextlib.suppress(Fault):
                if checking:
                    self._checked[spelled(tuned)] = self._outputs(bench, tuned, limit, None)[1]
                else:
                    bench.fill_cache(tuned, timeout=min(limit.left, self.case.timeout))

        threads = ThreadPoolExecutor(2 * len(chosen))
        jobs = [threads.submit(build, tuned, checking) for tuned in chosen for checking in (False, True)]
        threads.shutdown(wait=False)  # an interrupt must reach the bench, whose closing ends them
        for job in jobs:
            job.result()
        return len(chosen)

    def attempt(self, setting: Params, to_beat: float | None, gpu_seconds: float) -> Trial:
        bench = self.idle.get()
        try:
            before, limit = bench.lease.gpu_seconds, bench.limit.within(gpu_seconds / max(len(bench.lease.cards), 1))
            try:
                trial = self._try(bench, setting, to_beat, limit)
            except Fault:  # it met a neighbour on the card; a second meeting ends the tuning
                bench.wait_until_alone(limit)
                trial = self._try(bench, setting, to_beat, limit)
            return trial.but(gpu_seconds=bench.lease.gpu_seconds - before)
        finally:
            self.idle.put(bench)

    def _try(self, bench: Bench, setting: Params, to_beat: float | None, limit: TimeLimit) -> Trial:
        tuned = changes(setting, self.default)
        trial, record = Trial(params=setting), ResultBuilder(Side(self.case, tuned), run=self._run)
        try:
            trial = self._time(bench, trial, to_beat, limit, record)
            leads = trial.state == "ok" and (trial.throughput or 0) > (to_beat or 0)
            if trial.items != self.items and not self.reference.fingerprint:
                reason = f"it changes the work: {trial.items:g} items a step, against {self.items:g}"
                trial = trial.but(state="wrong_output", reason=reason)
            elif leads and tuned and self.reference.fingerprint:
                trial = self._check(bench, trial, limit, record)
        except Fault as fault:
            if fault.state == "contaminated":
                raise
            trial = failed(trial, fault)
        return trial.but(log=record.close().artifacts.get("log", ""))

    def _time(
        self, bench: Bench, trial: Trial, to_beat: float | None, limit: TimeLimit, record: ResultBuilder
    ) -> Trial:
        """Starting gets half of the time, as a leader has to start twice."""
        began, lost = time.monotonic(), False
        with self._launch(bench, changes(trial.params, self.default), limit.within(limit.left / 2), record) as running:
            samples = running.steps(1)
            startup = time.monotonic() - began
            worth = max(startup, 2 * bench.shortest)
            # Items are known only at the end, so a knob that sets them is never dropped early.
            bar = self.items / to_beat if to_beat and self.case.items not in trial.params else None
            while not (lost or steps.settled(samples, worth) or len(samples) >= MOST_STEPS):
                more = max(min(len(samples), int(BLOCK / max(samples[-1], 1e-9))), running.fewest_steps())
                if len(samples) >= CHECKED_STEPS:  # before that, a workload may still compile
                    allowed = max(HUNG * more * max(samples[1:]), 2 * startup, 5)
                    running.limit = limit.within(min(allowed, self.case.timeout))
                running.steps(more)
                samples = running.samples
                lost = steps.lost(samples, bar, worth)
            result = running.finish()
        items = _items(running, result)
        throughput = items / max(steps.typical(samples), 1e-9)
        trial = trial.but(
            step_time=statistics.median(steps.warm(samples)),
            throughput=throughput,
            items=items,
            steps=len(samples),
            setup_time=startup,
            peak_memory=result.value("peak_memory"),
        )
        if broken := broken_limit(self.case, result):
            return trial.but(state="pruned", over_limit=broken[0], reason=broken[1])
        if lost and to_beat:
            return trial.but(state="pruned", reason=f"{to_beat / throughput:.2f} times as slow as the leader")
        return trial

    def _check(self, bench: Bench, trial: Trial, limit: TimeLimit, record: ResultBuilder) -> Trial:
        tuned = changes(trial.params, self.default)
        result = self._checked.get(spelled(tuned)) or self._outputs(bench, tuned, limit, record)[1]
        tolerance = max(result.tolerance, self.reference.tolerance)
        expected, found = self.reference.fingerprint, result.launches[0].outputs
        if same_outputs(expected, found, tolerance):
            return trial
        if len(found) != len(expected):
            how = f"{len(found)} numbers, against the default's {len(expected)}"
        else:
            size = statistics.median(map(abs, expected))
            wanted, got = max(
                zip(expected, found, strict=True), key=lambda p: abs(p[0] - p[1]) / (max(abs(p[0]), size) or 1)
            )
            how = f"{got:.6g} where the default gives {wanted:.6g}, beyond a tolerance of {tolerance:g}"
        return trial.but(state="wrong_output", reason=f"it gives {how}")

    def _outputs(
        self, bench: Bench, tuned: Params, limit: TimeLimit, record: ResultBuilder | None
    ) -> tuple[ActiveLaunch, Result]:
        with self._launch(bench, tuned, limit, record, checking=True) as running:
            running.steps(CHECKED_STEPS)
            return running, running.finish()

    def _launch(
        self, bench: Bench, tuned: Params, limit: TimeLimit, record: ResultBuilder | None, checking: bool = False
    ) -> contextlib.AbstractContextManager[ActiveLaunch]:
        plan = replace(bench.plan, side=Side(self.case, tuned))
        return bench.launch(plan, limit.within(self.case.timeout), record, checking)


def failed(trial: Trial, fault: Fault) -> Trial:
    state = {"unsupported": "unsupported", "missing": "timed_out"}.get(fault.state, fault.failure or "crashed")
    return trial.but(
        state="wrong_output" if "NaN" in fault.reason and not fault.failure else state, reason=fault.reason
    )


def broken_limit(case: Case, result: Result) -> tuple[str, str] | None:
    """A metric that is over its limit, and a sentence that says so."""
    for metric, most in case.tune_limits.items():
        if (value := result.value(metric)) is not None and value > most:
            unit = result.metrics[metric].unit
            return metric, f"its {metric} of {quantity(value, unit)} is over the limit of {quantity(most, unit)}"
    return None


def _items(running: ActiveLaunch, result: Result) -> float:
    return float(f"{result.readings('throughput')[0] * statistics.fmean(running.steady):.9g}")
