"""One trial on real hardware: time a setting, prune it if it loses, and check its outputs if it takes the lead."""

import statistics
import time
from queue import SimpleQueue

from pipeline.faults import Fault, FaultKind
from pipeline.launchers.side import Side
from pipeline.measure import Bench
from pipeline.measure.record import ResultBuilder
from pipeline.results import Params, Result
from pipeline.time_limit import TimeLimit
from pipeline.tune import steps
from pipeline.tune.budget import gpus_of
from pipeline.tune.documents import Trial, TrialState
from pipeline.tune.knobs import changes
from pipeline.tune.launching import items_per_step, launch, needs_card_to_itself
from pipeline.tune.outputs import Reference, output_mismatch, run_for_outputs
from pipeline.tune.precompile import Precompiler
from pipeline.tune.timing import (
    SHORTEST_STEP,
    broken_limit,
    needs_long_launches,
    run_to_steady_state,
    step_until_decided,
)

_STATE_AFTER = {
    FaultKind.OUT_OF_MEMORY: TrialState.OUT_OF_MEMORY,
    FaultKind.TIMED_OUT: TrialState.TIMED_OUT,
    FaultKind.OUT_OF_TIME: TrialState.TIMED_OUT,
    FaultKind.CANCELLED: TrialState.TIMED_OUT,
    FaultKind.UNSUPPORTED: TrialState.UNSUPPORTED,
    FaultKind.NOT_FINITE: TrialState.WRONG_OUTPUT,
}


class TrialRunner:
    """Runs the trials of one case, each on a bench that no other trial is using."""

    def __init__(
        self, benches: list[Bench], reference: Reference, precompiler: Precompiler, run: str, long_launches: bool
    ) -> None:
        self._long_launches = long_launches
        self._case = benches[0].plan.side.case
        self._reference, self._precompiler, self._run = reference, precompiler, run
        self._idle: SimpleQueue[Bench] = SimpleQueue()
        for bench in benches:
            self._idle.put(bench)

    def attempt(self, setting: Params, to_beat: float | None, gpu_seconds: float) -> Trial:
        """Run one trial within `gpu_seconds`. `to_beat` is the leader's throughput."""
        bench = self._idle.get()
        try:
            spent_before = bench.lease.gpu_seconds
            limit = bench.limit.within(gpu_seconds / gpus_of(bench))
            try:
                trial = self._try(bench, setting, to_beat, limit)
            except Fault:  # Another process was on the card. If that happens twice, it ends the tuning.
                bench.wait_until_alone(limit)
                trial = self._try(bench, setting, to_beat, limit)
            return trial.but(gpu_seconds=bench.lease.gpu_seconds - spent_before)
        finally:
            self._idle.put(bench)

    def _try(self, bench: Bench, setting: Params, to_beat: float | None, limit: TimeLimit) -> Trial:
        tuned = changes(setting, self._reference.params)
        record = ResultBuilder(Side(self._case, tuned), run=self._run)
        start_limit = limit.within(limit.left / 2)  # A leader has to start twice.
        trial = Trial(params=setting)
        try:
            trial = self._time(bench, trial, to_beat, start_limit, limit, record)
            leads = trial.state == TrialState.OK and (trial.throughput or 0) > (to_beat or 0)
            if not self._reference.has_outputs:
                trial = self._check_items(trial)
            elif not tuned:
                trial = trial.but(is_checked=True)
            elif leads:
                trial = self._check_outputs(bench, trial, limit, record)
        except Fault as fault:
            if fault.kind is FaultKind.CONTAMINATED:
                raise
            hung = fault.kind is FaultKind.TIMED_OUT and start_limit.left > 0
            trial = failed(trial, fault).but(hung=hung)
        return trial.but(log=record.close().artifacts.get("log", ""))

    def _time(
        self,
        bench: Bench,
        trial: Trial,
        to_beat: float | None,
        start_limit: TimeLimit,
        limit: TimeLimit,
        record: ResultBuilder,
    ) -> Trial:
        # Items are known only at the end, so a knob that sets them is never pruned early.
        can_prune = self._case.items not in trial.params
        step_to_beat = self._reference.items / to_beat if to_beat and can_prune else None

        began = time.monotonic()
        with launch(bench, changes(trial.params, self._reference.params), start_limit, record) as running:
            running.steps(1)
            startup = time.monotonic() - began
            worth = max(startup, 2 * bench.shortest)
            lost = step_until_decided(running, self._case, step_to_beat, limit, startup, worth)
            needs_long = needs_long_launches(running, self._case, self._long_launches)
            if ran_long := needs_long and not lost:
                run_to_steady_state(running, self._case, limit, self._long_launches)
            result = running.finish()

        samples, items = running.samples, items_per_step(running, result)
        step_time = statistics.fmean(running.steady) if ran_long else steps.typical(samples)
        throughput = items / max(step_time, SHORTEST_STEP)
        trial = trial.but(
            step_time=step_time,
            throughput=throughput,
            items=items,
            steps=len(samples),
            scatter=steps.scatter(samples) if self._case.target.stepwise else 0,
            needs_long_launches=needs_long,
            needs_card_to_itself=needs_card_to_itself(running),
            setup_time=startup,
            peak_memory=result.value("peak_memory"),
        )
        if broken := broken_limit(self._case, result):
            return trial.but(state=TrialState.PRUNED, over_limit=broken.metric, reason=broken.reason)
        if lost and to_beat:
            return trial.but(state=TrialState.PRUNED, reason=f"{to_beat / throughput:.2f} times as slow as the leader")
        return trial

    def _check_items(self, trial: Trial) -> Trial:
        """With no outputs to compare, only the same number of items shows that the work is the same."""
        if trial.items == self._reference.items:
            return trial.but(is_checked=True)
        reason = f"it changes the work: {trial.items:g} items a step, against {self._reference.items:g}"
        return trial.but(state=TrialState.WRONG_OUTPUT, reason=reason)

    def _check_outputs(self, bench: Bench, trial: Trial, limit: TimeLimit, record: ResultBuilder) -> Trial:
        tuned = changes(trial.params, self._reference.params)
        result = self._precompiler.outputs_of(tuned)
        if result is None:
            _, result = run_for_outputs(bench, tuned, limit, record)
        return held_to(self._reference, trial, result)


def held_to(reference: Reference, trial: Trial, outputs: Result) -> Trial:
    """The trial, once the outputs of its setting have been compared with the default's."""
    if mismatch := output_mismatch(reference.result, outputs):
        return trial.but(state=TrialState.WRONG_OUTPUT, reason=mismatch)
    return trial.but(is_checked=True)


def failed(trial: Trial, fault: Fault) -> Trial:
    """The trial, as ended by this fault."""
    return trial.but(state=_STATE_AFTER.get(fault.kind, TrialState.CRASHED), reason=fault.reason)
