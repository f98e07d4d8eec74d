"""Takes the story's nights through the store, and does on the right mornings what its people would."""

import itertools
import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from pipeline.demo import follow_ups, story
from pipeline.demo.measuring import Bench
from pipeline.demo.story import DemoCase
from pipeline.history import revising
from pipeline.incidents import gating, lifecycle, variants
from pipeline.progress import Progress
from pipeline.results import MIN_CHANGE, SPEED, STALE_AFTER, Answer, Comparison, Result, now
from pipeline.stages.planning import run_id
from pipeline.states import CaseKey, IncidentState, RunKind
from pipeline.store import Database, comparisons, connect, incidents, outcomes, results, runs, schema, tunings
from pipeline.store.comparisons import Checked, ListedComparison
from pipeline.store.outcomes import Expected, FollowUp

log = logging.getLogger(__name__)

_PERSON = "demo"
_SUITE = "demo"
_UNTIL_MORNING = timedelta(hours=5)  # from the start of a night until someone looks at it
# Nights are judged in stretches, which is quicker than one by one. A stretch ends where something is to be seen.
_STRETCHES = [
    0,
    story.MASK_COPY_REVERTED,
    story.MASK_COPY_REVERTED + 4,
    story.ROUTER_ACCEPTED,
    story.TUNED,
    story.NIGHTS,
]


def fill(cases: Sequence[DemoCase] = story.CASES) -> None:
    """Empty the store and fill it anew, so that the last night is today's."""
    with connect() as db:
        schema.empty(db)
        schema.migrate(db)
        team = _Team(db, cases)
        log.info("Making up %d nights", story.NIGHTS)
        progress = Progress("Making up nights", story.NIGHTS)
        for first, end in itertools.pairwise(_STRETCHES):
            _judge(db, [team.run_night(night) for night in range(first, end)])
            if end == story.ROUTER_ACCEPTED:
                team.accept()
            if end == story.TUNED:
                team.tune()
            team.backdate(end - 1)
            progress.advance(end - first)
        team.compare()


def _judge(db: Database, nights: list[str]) -> None:
    """Take many nights through the gate at once, and then judge them by a replay of the whole past."""
    gating.admit(db, gating.open_gate(db), nights)
    runs.finish(db, nights)
    revising.take_in(db, [])


class _Team:
    """Those who own the cases: they run the nights, and follow up on them."""

    def __init__(self, db: Database, cases: Sequence[DemoCase]) -> None:
        self.db = db
        self.cases = cases
        self.bench = Bench()
        self.began = now()
        self.latest: dict[tuple[CaseKey, str], Result] = {}  # by case and hardware

    def start_of(self, night: int) -> datetime:
        last = (self.began - _UNTIL_MORNING).replace(minute=0, second=0, microsecond=0)
        return last - timedelta(days=story.LAST_NIGHT - night)

    def run_night(self, night: int) -> str:
        """Store a night's plan, results and causes, and return its run."""
        started_at = self.start_of(night)
        run = run_id(started_at, seed=_SUITE)
        runs.start(self.db, run, RunKind.NIGHT, started_at, _SUITE, timedelta(seconds=STALE_AFTER))
        expected: list[Expected] = []
        measured: list[Result] = []
        causes: dict[CaseKey, FollowUp] = {}
        for case, blank in self._jobs(night):
            blank = blank.but(id=f"{run}-{len(measured)}", run=run, started_at=started_at)
            result = self.bench.measure(case, night, blank)
            key = CaseKey(case.name, result.executor, result.variant)
            expected.append(_expected(case, night, key, result))
            measured.append(result)
            if result.pairing and result.pairing.changes[SPEED].answer is Answer.SLOWER:
                began = max(change.night for change in case.changes if change.night <= night)
                good = self.latest[key, result.hardware.model]
                causes[key] = FollowUp(explanation=follow_ups.explanation(good, result, began))
            self.latest[key, result.hardware.model] = result
        outcomes.expect(self.db, run, expected)
        results.load(self.db, measured)
        outcomes.save_follow_ups(self.db, run, causes)
        if night == story.FAN_FAILED:
            runs.exclude(self.db, run, _PERSON, "a fan failed, and the cluster's cards throttled")
        return run

    def _jobs(self, night: int) -> list[tuple[DemoCase, Result]]:
        running = [case for case in self.cases if night >= case.first_night]
        jobs = [(case, Result(case=case.name, executor=executor)) for case in running for executor in case.executors]
        if night >= story.TUNED:
            tuned = Result(case=story.TUNED_CASE.name, executor=story.WORKSTATION, tuned=story.WINNER)
            jobs.append((story.TUNED_CASE, tuned))
        return jobs

    def accept(self) -> None:
        for incident in incidents.listed(self.db, [IncidentState.OPEN]):
            lifecycle.accept(incident.id, _PERSON, "the new router is more accurate")
        self.bench.accept_losses()

    def tune(self) -> None:
        default = self.latest[CaseKey(story.TUNED_CASE.name, story.WORKSTATION, "default"), story.L40S]
        [incident, *_] = incidents.holding(self.db)[default.case, default.executor]
        tuning = follow_ups.tuning(default, self.bench.chance)
        tunings.order(self.db, tuning.id, default.run, incident, (default.case, default.executor), budget=600)
        variants.record(tuning)

    def compare(self) -> None:
        """Someone checks last night's software against that from before the new sampler."""
        [case] = [case for case in story.CASES if story.NEW_SAMPLER in [change.night for change in case.changes]]
        outcome = Comparison.within(self.latest[CaseKey(case.name, story.CLUSTER, "default"), story.H100])
        assert outcome and outcome.a.software.files
        asked = ListedComparison(
            id="demo",
            started_at=self.start_of(story.LAST_NIGHT) + _UNTIL_MORNING,
            started_by=_PERSON,
            case_name=case.name,
            executor=story.CLUSTER,
            side_a=[f"revision={outcome.a.software.files.commit[:7]}"],
            side_b=[],
        )
        comparisons.start(self.db, asked)
        comparisons.finish(self.db, asked.id, Checked(comparison=outcome, status="failed"))

    def backdate(self, night: int) -> None:
        """The store dates what it is told by its clock. Move that to the morning of this night."""
        self.db.execute(
            """
            UPDATE run SET finished_at = started_at + interval '1 hour' WHERE finished_at >= %(began)s;
            UPDATE run SET excluded_at = started_at + %(until_morning)s WHERE excluded_at >= %(began)s;
            UPDATE incident_series SET ended_at = %(morning)s WHERE ended_at >= %(began)s;
            UPDATE incident SET changed_at = (SELECT max(ended_at) FROM incident_series WHERE incident = id)
            WHERE changed_at >= %(began)s;
            UPDATE incident SET opened_at = (SELECT min(onset_at) FROM incident_series WHERE incident = id);
            UPDATE tuning SET started_at = %(morning)s, promoted_at = %(morning)s WHERE started_at >= %(began)s
            """,
            began=self.began,
            until_morning=_UNTIL_MORNING,
            morning=self.start_of(night) + _UNTIL_MORNING,
        )


def _expected(case: DemoCase, night: int, key: CaseKey, result: Result) -> Expected:
    return Expected(
        **key._asdict(),
        tuned=result.tuned,
        min_change=MIN_CHANGE,
        limits={},
        speedup_over=None,
        muted="the data set is being moved" if night > case.fails_from else None,
        owner=case.owner,
        tags=case.tags,
    )
