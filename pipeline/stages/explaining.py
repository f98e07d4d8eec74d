"""The explain stage: each suspect that is still off is traced to its cause. It touches no database."""

import logging
from collections.abc import Iterator

from pipeline.executors import dispatch
from pipeline.explain import Culprit, cause_key
from pipeline.results import Comparison
from pipeline.stages import artifacts
from pipeline.stages.confirming import metric_still_off
from pipeline.stages.documents import Investigation, NightPlan
from pipeline.suite import Executor, Suite

log = logging.getLogger(__name__)


def explain(
    suite: Suite, plan: NightPlan, executor: Executor, investigations: list[Investigation]
) -> Iterator[Investigation]:
    """Yield each of one executor's investigations, with its explanation where it needs one. They share its budget."""
    spent = 0.0
    culprits: dict[str, Culprit] = {}  # a case that saw the same changes as another tries that one's culprit first
    for investigation in investigations:
        suspect = investigation.suspect
        metric = suspect.unexplained or metric_still_off(investigation)
        if metric is None:
            yield investigation
            continue

        log.info("%s: looking for the cause", suspect.case.name)
        cause = cause_key(suspect.good, suspect.result) if suspect.good else ""
        ran = [result.software for result in (suspect.good, suspect.cleared, suspect.result) if result]
        artifacts.fetch_snapshots(suite, ran)
        explanation = dispatch.explain(
            suspect.case,
            suspect.good,
            suspect.result,
            Comparison.within(suspect.result) if suspect.pairs_are_control else investigation.control,
            metric=metric,
            budget=max(0, executor.explain_budget - spent),
            deadline=plan.deadline(executor),
            likely=culprits.get(cause),
            cleared=suspect.cleared,
        )
        log.info("%s: %s", suspect.case.name, explanation.reason)  # A trial has no incident to say it in.
        spent += explanation.gpu_seconds
        if explanation.culprit:
            culprits[cause] = explanation.culprit
        yield investigation.but(explanation=artifacts.keep(suite, explanation))
