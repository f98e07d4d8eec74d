"""The measure stage: tonight's planned jobs, on one executor. It touches no database."""

from collections.abc import Iterator

from pipeline.executors import dispatch
from pipeline.measure import Job
from pipeline.restoring.versions import keep_restorable
from pipeline.results import Result
from pipeline.stages import artifacts
from pipeline.stages.documents import NightPlan
from pipeline.suite import Case, Executor, Suite


def measure(suite: Suite, plan: NightPlan, executor: Executor, only: Case | None = None) -> Iterator[Result]:
    """Measure the executor's jobs, or only one case's. Each result is yielded as it ends, with its files uploaded."""
    cases = suite.placed()
    on_executor = [
        Job(
            cases[job.key.placement],
            job.tuned,
            baselines=job.baselines,
            revision=plan.revision,
            usual_seconds=job.expected_seconds,
        )
        for job in plan.jobs
        if job.executor == executor.name and job.key.placement in cases
    ]
    jobs = [job for job in on_executor if only is None or job.case.name == only.name]
    # A cluster's job or pod is made for one case, and its compile cache may end with it.
    executors_jobs = on_executor if only and not executor.on_cluster else []
    for job in jobs:
        for baseline in job.baselines:
            keep_restorable(job.case, baseline.software)
            earlier = baseline.earlier.software if baseline.earlier else None
            artifacts.fetch_snapshots(suite, [baseline.software, baseline.settled, earlier])

    options = {"run": plan.run, "deadline": plan.deadline(executor), "trace": plan.options.profile}
    for result in dispatch.measure_all(jobs, executors_jobs=executors_jobs, **options):
        artifacts.share_snapshot(suite, result.software)
        yield artifacts.keep(suite, result)
    artifacts.expire_here(suite)
