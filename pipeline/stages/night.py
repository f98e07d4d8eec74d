"""One whole night on this machine, with no scheduler."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.errors import InputError
from pipeline.formatting import count
from pipeline.incidents import variants
from pipeline.incidents.verdicts import Verdicts, verdicts
from pipeline.measure import Job, measure_all
from pipeline.paths import home
from pipeline.results import Result
from pipeline.stages import artifacts, confirming, notifying, planning, validation
from pipeline.suite import Case, Suite, load_suite
from pipeline.tune import session

log = logging.getLogger(__name__)


def run_night(
    suite: Suite, cases: list[Case], *, trial: bool = False, trace: bool = False, tune: bool = True
) -> Verdicts:
    with _one_at_a_time():
        for folder in sorted((home() / "waiting").glob("*/")):
            _finish_interrupted(suite, folder)
        # Results wait on disk until the night is over, so that neither a kill nor a lost database loses one.
        waiting = home() / "waiting" / planning.new_run()
        waiting.mkdir(parents=True)
        if suite.path:
            (waiting / "suite").symlink_to(suite.path)
        plan = planning.plan(suite, cases, waiting.name, trial)
        log.info("Run %s: %s", plan.run, count(len(plan.jobs), "case"))

        by_name = suite.placed()
        for executor in suite.executors.values():
            jobs = [
                Job(by_name[job.case, job.executor], job.tuned) for job in plan.jobs if job.executor == executor.name
            ]
            for result in measure_all(jobs, run=plan.run, deadline=plan.deadline(executor), trace=trace):
                artifacts.keep(suite, result).save(waiting)
        log.info("Validating")
        _load(waiting)

        if suspects := validation.validate(suite, plan.run):
            findings = []
            for executor in suite.executors.values():
                here, confirmed = [s for s in suspects if s.case.executor.name == executor.name], []
                for finding in confirming.confirm(here, plan.deadline(executor)):
                    finding = artifacts.keep(suite, finding)
                    if finding.rerun:
                        finding.rerun.save(waiting)
                    confirmed.append(finding)
                findings += confirming.explain(confirmed, plan.deadline(executor))
            validation.validate(suite, plan.run, findings)
        notifying.notify(suite, plan.run)
        artifacts.close(suite, plan.run)
        shutil.rmtree(waiting)

        for ordered in variants.order(suite, plan.run) if tune else []:
            variants.record(artifacts.keep(suite, session.tune(variants.ordered_request(suite, ordered))))
        return verdicts(plan.run)


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    lock = FileLock(home() / "night.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Another night is running in %s; waiting for it to end", home())
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _load(folder: Path) -> None:
    validation.load(Result.model_validate_json(path.read_bytes()) for path in folder.glob("*.json"))


def _finish_interrupted(suite: Suite, folder: Path) -> None:
    _load(folder)
    with suppress(InputError):  # its own expectations and targets hold, if its suite is still there
        suite = load_suite(folder / "suite")
    with suppress(InputError):  # it ended before it was planned
        validation.validate(suite, folder.name, findings=[])
        notifying.notify(suite, folder.name)
        log.info("Finished run %s, which had been interrupted", folder.name)
    artifacts.close(suite, folder.name)
    shutil.rmtree(folder)
