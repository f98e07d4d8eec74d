"""Each kind of GPU work, run where its case's executor says: in this process, or as a Slurm job.

Each function takes the arguments of the one that it is named after. What the cluster fails to get done comes back as
that function's own kind of "no answer", with the reason. An A/B, a bisection and a tuning are one job each, so all
that they compare runs on the same cards.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pipeline import measure
from pipeline.executors import jobs
from pipeline.executors.jobs import Work
from pipeline.faults import Fault
from pipeline.launchers.side import Side
from pipeline.measure import Job
from pipeline.results import Comparison, Purpose, Result, new_id
from pipeline.suite import Case

if TYPE_CHECKING:  # these are slow to import, and every job imports this module
    from pipeline.explain import Explanation
    from pipeline.tune import Tuning
    from pipeline.tune.request import TuneRequest

T = TypeVar("T")


def measure_all(to_measure: Sequence[Job], **options: Any) -> Iterator[Result]:
    """Yield each result as it ends. On Slurm, each case is a job, with its variants."""
    here: list[Job] = []
    on_slurm: dict[str, dict[str, list[Job]]] = {}  # by executor and case
    for job in sorted(to_measure, key=lambda job: -job.case.priority):
        if job.case.executor.on_slurm:
            on_slurm.setdefault(job.case.executor.name, {}).setdefault(job.case.name, []).append(job)
        else:
            here.append(job)
    if here:
        yield from measure.measure_all(here, **options)
    for cases in on_slurm.values():
        yield from _measure_on_slurm(cases, options)


def _measure_on_slurm(cases: dict[str, list[Job]], options: dict[str, Any]) -> Iterator[Result]:
    works = []
    for variants in cases.values():
        case = variants[0].case
        seconds = jobs.measuring_seconds(case, len(variants))
        works.append(Work(partial(_measure_in_job, variants, options), case, seconds, options.get("deadline")))
    labels = {"run": options["run"], "purpose": options.get("purpose", Purpose.MEASURE)}
    for work, outcome in jobs.run_side_by_side(works):
        if isinstance(outcome, Fault):
            outcome = [Side(job.case, job.tuned).blank(**labels, **outcome.fields) for job in cases[work.case.name]]
        yield from outcome


def _measure_in_job(variants: list[Job], options: dict[str, Any]) -> list[Result]:
    """Measure one after the other, since the job has the cards of one."""
    default_first = sorted(variants, key=lambda job: bool(job.tuned))
    return [result for job in default_first for result in measure.measure_all([job], **options)]


def compare(a: Side, b: Side, **options: Any) -> Comparison:
    def undecided(fault: Fault) -> Comparison:
        run = options.get("run") or new_id()
        blank_a, blank_b = (side.blank(run=run, purpose=Purpose.CONFIRM, **fault.fields) for side in (a, b))
        return Comparison(verdict="undecided", reason=fault.reason, a=blank_a, b=blank_b)

    work = Work(partial(_compare, a, b, options), b.case, options["budget"], options.get("deadline"))
    return _run(work, undecided)


def _compare(a: Side, b: Side, options: dict[str, Any]) -> Comparison:
    # A side that is made anew tells this process its secrets. One that was unpickled has not.
    return measure.compare(replace(a), replace(b), **options)


def explain(case: Case, *arguments: Any, **options: Any) -> "Explanation":
    from pipeline.explain import explaining

    function = partial(explaining.explain, case, *arguments, **options)
    return _run(Work(function, case, options["budget"], options.get("deadline")), _unexplained)


def explain_revisions(case: Case, *arguments: Any, **options: Any) -> "Explanation":
    from pipeline.explain import explaining

    function = partial(explaining.explain_revisions, case, *arguments, **options)
    return _run(Work(function, case, options["budget"]), _unexplained)


def _unexplained(fault: Fault) -> "Explanation":
    from pipeline.explain import Blame, Explanation

    return Explanation(conclusion=Blame.UNDECIDED, reason=f"The cause was not looked for: {fault.reason}.")


def tune(request: "TuneRequest") -> "Tuning":
    """A job that is tried again goes on from the tuning's journal."""
    from pipeline.tune import Mode, Tuning, session

    case = request.case
    if request.mode == Mode.COSTMODEL:  # it needs no GPU
        return session.tune(request)

    def not_tuned(fault: Fault) -> Tuning:
        names = {"id": request.id, "case": case.name, "executor": case.executor.name}
        return Tuning(**names, params=case.target.series_params(), reason=f"Nothing was tuned: {fault.reason}.")

    return _run(Work(partial(session.tune, request), case, request.budget, request.deadline), not_tuned)


def _run(work: Work, without_answer: Callable[[Fault], T]) -> T:
    if not work.case.executor.on_slurm:
        return work.function()
    try:
        return jobs.run(work)
    except Fault as fault:
        return without_answer(fault)
