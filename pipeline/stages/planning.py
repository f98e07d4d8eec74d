"""The plan stage: what tonight must measure. Whatever is planned and does not arrive is `missing`."""

import hashlib
from collections.abc import Mapping
from datetime import datetime, timedelta

from pipeline.history import dating
from pipeline.incidents import baselines, variants
from pipeline.incidents.baselines import Held
from pipeline.results import Params, new_id, now
from pipeline.results.software import Snapshot
from pipeline.stages import converting, successors
from pipeline.stages.documents import NightOptions, NightPlan, PlannedJob
from pipeline.states import CaseKey, Placement, RunKind
from pipeline.store import VERDICTS, Database, connect, outcomes, renaming, results, runs, successions, tunings
from pipeline.store.outcomes import Expected
from pipeline.store.tunings import Winner
from pipeline.suite import Case, Suite

# With this many hex digits, two runs that start in the same second have one chance in four billion of sharing an id.
_SUFFIX_LENGTH = 8


def run_id(started_at: datetime, seed: str | None = None) -> str:
    """Name a run. A scheduler gives its own name for the run as `seed`, so that a retry gets the same id.

    The store treats a run whose id it already has as a retry, so runs that start in the same second need different
    suffixes. The microsecond is hashed too, because two schedulers with the same schedule give the same `seed`.
    """
    digest = hashlib.sha256(f"{started_at.microsecond} {seed or new_id()}".encode()).hexdigest()
    return f"{started_at:%Y%m%d-%H%M%S}-{digest[:_SUFFIX_LENGTH]}"


def plan(
    suite: Suite,
    cases: list[Case],
    run: str | None = None,
    options: NightOptions | None = None,
    tip: Snapshot | None = None,
) -> NightPlan:
    """Start a run. It is dated now, whatever night a scheduler takes it for: today's software is what it measures."""
    options = options or NightOptions()
    today = suite.today()
    mutes = {(case.name, case.executor.name): case.mute.why for case in cases if case.mute and case.muted(today)}
    with connect() as db, db.lock(VERDICTS):
        if not options.trial:  # its suite may be an experiment, and the real one still has the old names
            _rename_cases(db, suite)
        converting.convert_old_software(db, suite)
        winners = tunings.winners(db)
        new_successions = successors.find(db, suite, tip)
        jobs, placed = _jobs(db, cases, winners), suite.placed()
        held = baselines.for_jobs(
            db,
            {job.key: (placed[job.key.placement], job.tuned) for job in jobs},
            successions.predecessors(db) | new_successions,
        )

        clock = now()
        with db.transaction():
            started = runs.start(
                db,
                run or run_id(clock),
                kind=RunKind.TRIAL if options.trial else RunKind.NIGHT,
                started_at=dating.date_new_run(db, clock, [case.name for case in cases]),
                suite=runs.suite_name(suite),
                stale_after=timedelta(seconds=suite.stale_after),
            )
            outcomes.expect(db, started.id, [_expected(job, placed[job.key.placement], held, mutes) for job in jobs])
            if not options.trial:  # its suite may be an experiment, and must not end the incidents of real cases
                runs.track(db, [started.id])
                present = [job.key for case in suite.cases for job in _jobs_of(case, winners)]
                runs.keep_tracking(db, runs.suite_name(suite), present)
                successions.save(db, runs.suite_name(suite), new_successions, list(placed))
    return NightPlan(
        run=started.id,
        started_at=min(started.started_at, clock),  # a run may be dated ahead of a clock that is behind
        jobs=[job.but(baselines=held[job.key].baselines) for job in jobs],
        muted=list(mutes),
        options=options,
        tip=tip,
    )


def _rename_cases(db: Database, suite: Suite) -> None:
    for case in suite.cases:
        for old_name in case.previous_names:
            with db.transaction():
                if renaming.rename(db, old_name, case.name):
                    baselines.review_again(db, [case.name])


def preview(cases: list[Case]) -> list[PlannedJob]:
    """The jobs that a night would have, with no run started."""
    with connect() as db:
        return _jobs(db, cases, tunings.winners(db))


def give_up(run: str, placements: list[Placement], why: str) -> None:
    """Say why these cases are missing. A result that arrives after all takes the place of that."""
    keys = [CaseKey(*placement, variant) for placement in placements for variant in ("default", "tuned")]
    with connect() as db:
        outcomes.say_why_missing(db, run, keys, why)


def _jobs(db: Database, cases: list[Case], winners: Mapping[Placement, Winner]) -> list[PlannedJob]:
    usual_seconds = results.usual_gpu_seconds(db)
    by_priority = sorted(cases, key=lambda case: -case.priority)
    jobs = [job for case in by_priority for job in _jobs_of(case, winners)]
    return [job.but(expected_seconds=usual_seconds.get(job.key)) for job in jobs]


def _jobs_of(case: Case, winners: Mapping[Placement, Winner]) -> list[PlannedJob]:
    """The case's default, and its tuned variant if it has one."""
    settings: list[Params] = [{}]
    if winner := variants.current(winners, case):
        settings.append(winner.tuned)
    return [PlannedJob(case=case.name, executor=case.executor.name, tuned=tuned) for tuned in settings]


def _expected(job: PlannedJob, case: Case, held: Mapping[CaseKey, Held], mutes: Mapping[Placement, str]) -> Expected:
    return Expected(
        **job.key._asdict(),
        **case.model_dump(include={"min_change", "min_changes", "limits", "speedup_over", "tags"}),
        tuned=job.tuned,
        muted=mutes.get(job.key.placement),
        owner=case.owner or None,
        notify=sorted({url.partition("://")[0] for url in case.notify if "://" in url}),
        held_to=held[job.key].held_to,
    )
