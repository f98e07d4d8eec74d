"""Measure a night's jobs, as many at once as there are GPUs."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import datetime
from typing import Any

from pipeline.gpus import discovery
from pipeline.launchers.servers import Servers
from pipeline.measure import job_progress
from pipeline.measure.job import Job, Options
from pipeline.measure.job_runner import JobRunner
from pipeline.results import Params, Purpose, Result
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

PROGRESS_EVERY, _LONGEST_SILENCE = 10, 60  # seconds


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
    executors_jobs: Sequence[Job] = (),
) -> Iterator[Result]:
    """Each result as it finishes. Jobs start by priority, as many at once as there are GPUs.

    A job whose software has changed takes turns with its baseline. `launches` is for those measured alone.
    A caller that measures only some of an executor's jobs gives them all as `executors_jobs`, so that they can compile
    together.

    A fault of the workload, the environment or the machine is the result's state, never an exception.
    """
    ordered = sorted(jobs, key=lambda job: (-job.case.priority, bool(job.tuned)))
    options = Options(run, Purpose(purpose), TimeLimit.at(deadline), launches, trace, [*ordered, *executors_jobs])
    progresses = [job_progress.JobProgress(job.name, job.usual_seconds) for job in ordered]
    jobs_at_once = max(discovery.gpu_count(), 1)
    # A job may begin once the one before it has its lease, so that leases go by priority.
    may_begin = [threading.Event() for _ in range(len(ordered) + 1)]
    may_begin[0].set()
    # The servers close first, which is what ends the threads after an interruption.
    with ThreadPoolExecutor(jobs_at_once) as threads, Servers() as servers:

        def run_job(index: int) -> Result:
            try:
                may_begin[index].wait()
                runner = JobRunner(ordered[index], options, servers, progresses[index])
                return runner.run(on_lease=may_begin[index + 1].set)
            finally:
                may_begin[index + 1].set()

        try:
            waiting = [threads.submit(run_job, index) for index in range(len(ordered))]
            yield from _as_they_end(waiting, lambda: job_progress.sentence(progresses, jobs_at_once))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def _as_they_end(waiting: list[Future[Result]], describe: Callable[[], str]) -> Iterator[Result]:
    """Yield each result when it is there, and log the progress meanwhile. The longer it takes, the more seldom."""
    started = time.monotonic()
    report_at = started + PROGRESS_EVERY
    while waiting:
        ended, _ = wait(waiting, report_at - time.monotonic(), FIRST_COMPLETED)
        yield from (future.result() for future in waiting if future in ended)
        waiting = [future for future in waiting if future not in ended]
        if waiting and time.monotonic() >= report_at:
            log.info("%s", describe())
            tenth_of_the_wait = (time.monotonic() - started) / 10
            silence = min(max(PROGRESS_EVERY, tenth_of_the_wait), _LONGEST_SILENCE)
            report_at = time.monotonic() + silence
