"""The measure stage: tonight's planned jobs, on one executor. It touches no database."""

from collections.abc import Iterator

from pipeline.measure import Job, measure_all
from pipeline.results import Result
from pipeline.stages import artifacts
from pipeline.stages.documents import NightPlan
from pipeline.suite import Case, Executor, Suite


def measure(suite: Suite, plan: NightPlan, executor: Executor, only: Case | None = None) -> Iterator[Result]:
    """Measure the executor's jobs, or only one case's. Each result is yielded as it ends, with its files uploaded."""
    cases = suite.placed()
    jobs = [
        Job(cases[job.key.placement], job.tuned)
        for job in plan.jobs
        if job.executor == executor.name and (only is None or job.case == only.name)
    ]
    for result in measure_all(jobs, run=plan.run, deadline=plan.deadline(executor), trace=plan.options.profile):
        yield artifacts.keep(suite, result)
    artifacts.expire_here(suite)
