"""Measure a night's jobs, as many at once as there are GPUs."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import datetime
from typing import Any

from pipeline.gpus import discovery
from pipeline.launchers.servers import Servers
from pipeline.measure.job import Job, JobRunner, Options
from pipeline.results import Params, Purpose, Result
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit


def measure(case: Case, *, tuned: Params | None = None, **options: Any) -> Result:
    """One case, with the options of `measure_all`."""
    [result] = measure_all([Job(case, tuned or {})], **options)
    return result


def measure_all(
    jobs: Sequence[Job],
    *,
    run: str,
    purpose: Purpose | str = Purpose.MEASURE,
    launches: int | None = None,
    deadline: datetime | None = None,
    trace: bool = False,
) -> Iterator[Result]:
    """Each result as it finishes. Jobs start by priority, as many at once as there are GPUs.

    A job whose software has changed takes turns with its baseline. `launches` is for those measured alone.

    A fault of the workload, the environment or the machine is the result's state, never an exception.
    """
    options = Options(run, Purpose(purpose), TimeLimit.at(deadline), launches, trace)
    ordered = sorted(jobs, key=lambda job: (-job.case.priority, bool(job.tuned)))
    # A job may begin once the one before it has its lease, so that leases go by priority.
    may_begin = [threading.Event() for _ in range(len(ordered) + 1)]
    may_begin[0].set()
    # The servers close first, which is what ends the threads after an interruption.
    with ThreadPoolExecutor(max(discovery.gpu_count(), 1)) as threads, Servers() as servers:

        def run_job(index: int) -> Result:
            try:
                may_begin[index].wait()
                return JobRunner(ordered[index], options, servers).run(on_lease=may_begin[index + 1].set)
            finally:
                may_begin[index + 1].set()

        try:
            for done in as_completed([threads.submit(run_job, index) for index in range(len(ordered))]):
                yield done.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
