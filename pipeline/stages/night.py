"""One whole night on this machine, with no scheduler."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from pipeline.errors import InputError
from pipeline.formatting import count
from pipeline.incidents import variants
from pipeline.incidents.verdicts import Verdicts, verdicts
from pipeline.paths import home
from pipeline.results import now
from pipeline.results.software import Snapshot
from pipeline.stages import (
    confirming,
    explaining,
    loading,
    measuring,
    notifying,
    ordering,
    planning,
    tuning,
    validation,
)
from pipeline.stages.documents import Investigation, NightOptions, NightPlan, Suspect
from pipeline.stages.waiting import WaitingFolder
from pipeline.suite import Case, Suite

log = logging.getLogger(__name__)


def run_night(suite: Suite, cases: list[Case], options: NightOptions, tip: Snapshot | None = None) -> Verdicts:
    """Finish any night that was interrupted, and then run every stage of a new one."""
    with _one_at_a_time():
        for interrupted in WaitingFolder.left_behind():
            _finish_interrupted(suite, interrupted)

        validation.prepare()
        waiting = WaitingFolder.create(planning.run_id(now()), suite)
        plan = planning.plan(suite, cases, waiting.run, options, tip)
        log.info("Run %s: %s", plan.run, count(len(plan.jobs), "case"))
        for executor in suite.executors.values():
            for result in measuring.measure(suite, plan, executor):
                waiting.save_result(result)

        log.info("Validating")
        loading.load(waiting.results())
        if suspects := validation.find_suspects(suite, plan.run):
            validation.conclude(suite, plan.run, _investigate(suite, plan, suspects, waiting))
        notifying.notify(suite, plan.run)
        waiting.remove()

        if options.tune:
            for ordered in ordering.order(suite, plan.run):
                variants.record(tuning.tune(suite, ordering.request_for(suite, ordered)))
        return verdicts(plan.run)


def _investigate(suite: Suite, plan: NightPlan, suspects: list[Suspect], waiting: WaitingFolder) -> list[Investigation]:
    """Run the confirm and explain stages, and keep each step's work on disk as soon as it is done."""
    explained = []
    for executor in suite.executors.values():
        confirmed = []
        for investigation in confirming.confirm(suite, plan, executor, suspects):
            waiting.save_investigation(investigation)
            confirmed.append(investigation)
        for investigation in explaining.explain(suite, plan, executor, confirmed):
            waiting.save_investigation(investigation)
            explained.append(investigation)
    return explained


def _finish_interrupted(tonights_suite: Suite, waiting: WaitingFolder) -> None:
    """Conclude a night on what it left behind. An incident that this leaves without a cause gets one tonight."""
    suite = waiting.suite() or tonights_suite  # its own expectations and targets hold, if its suite is still there
    loading.load(waiting.results())
    with suppress(InputError):  # it ended before it was planned
        validation.conclude(suite, waiting.run, waiting.investigations(suite))
        notifying.notify(suite, waiting.run)
        log.info("Finished run %s, which had been interrupted", waiting.run)
    waiting.remove()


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
