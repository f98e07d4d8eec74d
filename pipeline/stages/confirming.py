"""The confirm and explain stages: a suspect is measured again, then traced to its cause. They touch no database."""

import logging
from collections.abc import Iterator
from datetime import datetime

from pipeline.detect import CONFIRM_LAUNCHES
from pipeline.explain import Culprit, cause_key, explaining, software_differs
from pipeline.incidents.suspects import Investigation, Suspect
from pipeline.launchers.side import Side
from pipeline.measure import Job, compare, measure_all
from pipeline.results import OUTPUTS, Comparison

log = logging.getLogger(__name__)


def confirm(suspects: list[Suspect], deadline: datetime | None) -> Iterator[Investigation]:
    """The suspects of one executor. All are measured again before any A/B, as a verdict needs that first."""
    if not suspects:
        return
    run, moved = suspects[0].result.run, [suspect for suspect in suspects if suspect.references]
    for suspect in moved:
        log.info("%s: measuring again, since %s moved", suspect.case.name, " and ".join(suspect.references))
    jobs = [Job(suspect.case, suspect.result.tuned, "compile_time_cold" in suspect.references) for suspect in moved]
    again = measure_all(jobs, run=run, purpose="confirm", launches=CONFIRM_LAUNCHES, deadline=deadline)
    reruns = {(rerun.case, rerun.variant): rerun for rerun in again}

    for suspect in suspects:
        case, first, good = suspect.case, suspect.result, suspect.good
        tonight, finding = (
            Side(case, first.tuned),
            Investigation(suspect=suspect, rerun=reruns.get((first.case, first.variant))),
        )
        if good and _still_off(finding) and software_differs(good.software, first.software):
            log.info("%s: taking turns with the software of the last good night", case.name)
            finding = finding.but(control=_turns(Side(case, first.tuned, good.software), tonight, run, deadline))
        if suspect.contest:
            log.info("%s: checking that the tuned setting still wins", case.name)
            finding = finding.but(contest=_turns(Side(case), tonight, run, deadline))
        yield finding


def explain(findings: list[Investigation], deadline: datetime | None) -> list[Investigation]:
    """The findings of one executor, which share its budget."""
    explained, spent = [], 0.0
    culprits: dict[str, Culprit | None] = {}  # a case that saw the same changes as another tries its culprit first
    for finding in findings:
        if metric := _still_off(finding):
            suspect = finding.suspect
            log.info("%s: looking for the cause", suspect.case.name)
            cause = cause_key(suspect.good, suspect.result) if suspect.good else ""
            explanation = explaining.explain(
                suspect.case,
                suspect.good,
                suspect.result,
                finding.control,
                metric=metric,
                budget=max(0, suspect.case.executor.explain_budget - spent),
                deadline=deadline,
                likely=culprits.get(cause),
            )
            culprits[cause] = explanation.culprit or culprits.get(cause)
            spent += explanation.gpu_seconds
            finding = finding.but(explanation=explanation)
        explained.append(finding)
    return explained


def _turns(a: Side, b: Side, run: str, deadline: datetime | None) -> Comparison:
    return compare(a, b, budget=b.case.timeout, threshold=b.case.min_change, deadline=deadline, run=run)


def _still_off(finding: Investigation) -> str | None:
    """A metric whose rerun did not go back to its usual value. This only spares GPU time: `detect` decides."""
    if finding.rerun is None or finding.rerun.state != "ok":
        return None
    for metric, usual in finding.suspect.references.items():
        first, again = finding.suspect.result.value(metric), finding.rerun.value(metric)
        if metric == OUTPUTS or usual is None or first is None or again is None:
            return metric
        if (again - usual) * (first - usual) > 0 and abs(again / usual - 1) >= finding.suspect.case.min_change / 2:
            return metric
    return None
