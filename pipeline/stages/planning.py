"""The plan stage: what tonight must measure. Whatever is planned and does not arrive is `missing`."""

import secrets
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from pydantic import AwareDatetime

from pipeline.incidents import variants
from pipeline.results import Document, Params, now
from pipeline.store import VERDICTS, Database, connect, renaming, results, runs, tunings
from pipeline.suite import Case, Executor, Suite


class Planned(Document):
    case: str
    executor: str
    tuned: Params = {}
    expected_seconds: float | None = None  # of GPU time, from earlier nights

    @property
    def variant(self) -> str:
        return "tuned" if self.tuned else "default"


class NightPlan(Document):
    run: str
    started_at: AwareDatetime
    jobs: list[Planned]  # in the order in which to spend the window

    def deadline(self, executor: Executor) -> datetime:
        return self.started_at + timedelta(seconds=executor.window)


def new_run() -> str:
    return f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def plan(suite: Suite, cases: list[Case], run: str | None = None, trial: bool = False) -> NightPlan:
    """Start a run. It is dated now, whatever night a scheduler takes it for: today's software is what it measures."""
    started_at = now()
    today = started_at.astimezone(ZoneInfo(suite.timezone)).date()
    with connect() as db, db.lock(VERDICTS):
        for case in suite.cases:
            for old in case.previous_names:
                renaming.rename(db, old, case.name)
        jobs = _jobs(db, cases)
        planned = [
            {"case_name": job.case, "executor": job.executor, "variant": job.variant, "tuned": job.tuned}
            | case.model_dump(include={"min_change", "limits", "speedup_over"})
            | {"muted": case.mute.why if case.mute and case.muted(today) else None}
            for case, job in jobs
        ]
        run = run or new_run()
        row = runs.start(db, run, "trial" if trial else "night", started_at, suite.stale_after, planned)
        _track(db, suite, run)
    return NightPlan(run=run, started_at=row["started_at"], jobs=[job for _, job in jobs])


def give_up(run: str, cases: list[Case], why: str) -> None:
    """Say why these cases are missing. A result that arrives after all takes the place of that."""
    rows = [
        {"case_name": case.name, "executor": case.executor.name, "variant": variant, "reason": why}
        for case in cases
        for variant in ("default", "tuned")
    ]
    with connect() as db:
        runs.annotate(db, run, ["reason"], rows)


def _track(db: Database, suite: Suite, run: str) -> None:
    winners = tunings.winners(db)
    wanted = [
        {"case_name": case.name, "executor": case.executor.name}
        | {"variants": ["default", "tuned"] if variants.current(winners, case) else ["default"]}
        for case in suite.cases
    ]
    runs.track(db, [run])
    runs.keep_tracking(db, str(suite.path or "built in"), wanted)


def preview(cases: list[Case]) -> list[Planned]:
    with connect() as db:
        return [job for _, job in _jobs(db, cases)]


def _jobs(db: Database, cases: list[Case]) -> list[tuple[Case, Planned]]:
    winners, usual = tunings.winners(db), results.usual_gpu_seconds(db)
    jobs = []
    for case in sorted(cases, key=lambda case: -case.priority):
        winner = variants.current(winners, case)
        settings: list[Params] = [{}, winner["tuned"]] if winner else [{}]
        for tuned in settings:
            job = Planned(case=case.name, executor=case.executor.name, tuned=tuned)
            jobs.append((case, job.but(expected_seconds=usual.get((job.case, job.executor, job.variant)))))
    return jobs
