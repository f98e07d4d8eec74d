"""The confirm stage: each suspect is measured again, then against the last good software. It touches no database."""

import logging
from collections.abc import Iterator

from pipeline.detect import CONFIRM_LAUNCHES
from pipeline.executors import dispatch
from pipeline.explain import software_changes
from pipeline.launchers.side import Side
from pipeline.measure import Job
from pipeline.results import OUTPUTS, Comparison, Purpose, Result, State
from pipeline.results.metrics import COLD_COMPILE_METRICS
from pipeline.stages import artifacts
from pipeline.stages.documents import Investigation, NightPlan, Suspect
from pipeline.states import CaseKey
from pipeline.suite import Executor, Suite

log = logging.getLogger(__name__)


def confirm(suite: Suite, plan: NightPlan, executor: Executor, suspects: list[Suspect]) -> Iterator[Investigation]:
    """Investigate the suspects that are this executor's, and yield each as it ends, with its files uploaded.

    All are measured again before any A/B, since a verdict needs that most and time may run out.
    """
    suspects = [suspect for suspect in suspects if suspect.case.executor.name == executor.name]
    reruns = _measure_again(plan, executor, [suspect for suspect in suspects if suspect.references])
    for suspect in suspects:
        case, result, good = suspect.case, suspect.result, suspect.good
        investigation = Investigation(suspect=suspect, rerun=reruns.get(suspect.key))
        tonight = Side(case, result.tuned, revision=plan.revision)
        needs_control = metric_still_off(investigation) and not suspect.is_software_judged
        if good and needs_control and software_changes(good.software, result.software):
            artifacts.fetch_snapshots(suite, [good.software, result.software])
            log.info("%s: taking turns with the software of the last good night", case.name)
            last_good = Side(case, result.tuned, good.software)
            investigation = investigation.but(control=_compare(plan, last_good, tonight, tuple(suspect.references)))
        if suspect.contest:
            log.info("%s: checking that the tuned setting still wins", case.name)
            investigation = investigation.but(contest=_compare(plan, Side(case, revision=plan.revision), tonight))
        yield artifacts.keep(suite, investigation)


def metric_still_off(investigation: Investigation) -> str | None:
    """Return a metric whose rerun did not go back to its usual value.

    This only spares GPU time: the detector decides.
    """
    suspect, rerun = investigation.suspect, investigation.rerun
    if rerun is None or rerun.state is not State.OK:
        return None
    for metric, usual in suspect.references.items():
        first, again = suspect.result.value(metric), rerun.value(metric)
        if metric == OUTPUTS or usual is None or first is None or again is None:
            return metric
        same_direction = (again - usual) * (first - usual) > 0
        if same_direction and abs(again - usual) >= abs(usual) * suspect.case.min_change_of(metric) / 2:
            return metric
    return None


def _measure_again(plan: NightPlan, executor: Executor, suspects: list[Suspect]) -> dict[CaseKey, Result]:
    if not suspects:
        return {}
    jobs = []
    for suspect in suspects:
        log.info("%s: measuring again, since %s moved", suspect.case.name, " and ".join(suspect.references))
        first, is_cold = suspect.result, not COLD_COMPILE_METRICS.isdisjoint(suspect.references)
        job = Job(
            suspect.case,
            first.tuned,
            cold=is_cold,
            long_launches=first.long_launches,
            revision=plan.revision,
            wanted=tuple(suspect.references),
        )
        jobs.append(job)
    reruns = dispatch.measure_all(
        jobs, run=plan.run, purpose=Purpose.CONFIRM, launches=CONFIRM_LAUNCHES, deadline=plan.deadline(executor)
    )
    return {CaseKey(rerun.case, rerun.executor, rerun.variant): rerun for rerun in reruns}


def _compare(plan: NightPlan, a: Side, b: Side, wanted: tuple[str, ...] = ()) -> Comparison:
    case = b.case
    deadline = plan.deadline(case.executor)
    return dispatch.compare(
        a, b, budget=case.timeout, threshold=case.min_change, deadline=deadline, run=plan.run, wanted=wanted
    )
