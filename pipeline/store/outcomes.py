"""The outcome of each case that a run planned: which results stand for it, and its verdict."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from pipeline.results import Direction, Document, Params, Repeatability, State
from pipeline.states import CaseKey, CaseState, Evidence
from pipeline.store.database import Database, Row, jsonb
from pipeline.store.records import VariantRecord
from pipeline.store.standing import HeldTo

_RUNS_AT_A_TIME = 20  # bounds the memory that deciding years of nights takes
# In the order of `Decision`'s fields.
_DECISION_COLUMNS = [
    "state",
    "reason",
    "fault",
    "evidence",
    "loss",
    "ratio",
    "ratio_low",
    "ratio_high",
]


class Expected(VariantRecord):
    """What a run expects of a case, as the suite had it that night."""

    tuned: Params
    min_change: float
    limits: dict[str, Any]
    speedup_over: str | None
    muted: str | None  # why
    min_changes: dict[str, float] = {}
    owner: str | None = None
    tags: list[str] = []
    notify: list[str] = []  # the services alone
    held_to: dict[str, HeldTo] = {}  # by hardware


class Outcome(VariantRecord):
    tuned: Params
    state: CaseState
    reason: str
    no_answer: bool
    muted: str | None
    speedup_over: str | None
    owner: str | None
    tags: list[str]
    evidence: Evidence | None
    loss: float | None
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    speed_ratio: float | None  # the same for its speed, whichever metric speaks for it
    cause: str  # what changed, if tonight searched for that
    # The rest comes from its result, if it has one.
    commit: str | None
    dirty: bool | None
    steps_in_a_row: int | None
    result: str | None
    params: Params | None
    defaults: Params
    hardware: str | None
    bound: str | None
    metrics: dict[str, float]  # empty unless it passed the gate; a rerun's stand in place of the first ones
    units: dict[str, str]


class Arrived(NamedTuple):
    """One of the results that a run has for a case."""

    id: str
    run: str
    case_name: str
    executor: str
    variant: str
    purpose: str
    started_at: datetime
    is_sound: bool  # it gave a measurement, which the gate let through
    work: str  # equal for results with the same hardware, parameters and tuned setting


class Chosen(NamedTuple):
    """The results that stand for a case."""

    result: str
    rerun: str | None


class SeriesReport(NamedTuple):
    """What the detector and the gate said of one metric."""

    metric: str
    state: CaseState | None = None  # None: it is not judged
    change: float | None = None
    breach: str | None = None  # the user's expectation that it failed
    better: Direction | None = None
    paired: bool = False  # turns with the baseline decided its state
    ratio: float | None = None  # to the baseline, with its interval; above 1 is a loss
    ratio_low: float | None = None
    ratio_high: float | None = None
    slow_host: float | None = None  # the host's loop over its usual time, where that accounts for a loss
    value: float | None = None
    unit: str = ""


@dataclass(frozen=True)
class Attempt:
    """All that a case's verdict rests on."""

    state: State  # of its result
    reason: str
    series: list[SeriesReport]
    rejected: str | None = None  # why the quality suite refused the result
    unchecked: str | None = None  # why one of the user's expectations could not be checked
    has_rerun: bool = False
    ran_before: bool = False  # on this executor; it is looked up only for an unsupported case
    repeatability: Repeatability = Repeatability.UNKNOWN
    left_as_it_came: Sequence[str] = ()  # for a case with no baseline: those that have just left its suite
    # From its standing against its baseline.
    missing: Sequence[str] = ()  # judged metrics that have stopped arriving
    notes: Sequence[str] = ()
    unanswered: str = ""  # why neither pairs nor history could judge its new software


class Decision(NamedTuple):
    """A case's verdict on one night."""

    state: CaseState
    reason: str
    no_answer: bool  # it leaves the morning's questions unanswered
    # Of the metric that speaks for the case.
    evidence: Evidence | None = None
    loss: float | None = None  # positive is worse: half the throughput is 1
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None


class Decided(NamedTuple):
    """An outcome's attempt, with the verdict that is stored for it."""

    run: str
    key: CaseKey
    result: str
    attempt: Attempt
    decision: Decision


class FollowUp(Document):
    """What the confirm and explain stages add to an outcome."""

    control: list[float | None] | None = None  # step time over the last good software's: ratio, low and high
    explanation: Any = None
    spent: float = 0  # GPU seconds


def expect(db: Database, run: str, expected: list[Expected]) -> None:
    """Record a run's cases. Each is `missing` until a result says otherwise."""
    db.insert("outcome", [{"run": run, **dict(case)} for case in expected])


def arrived(db: Database, runs: list[str]) -> list[Arrived]:
    """The results of these runs that the gate has seen, less those of a case whose night a person has accepted."""
    return db.records(
        Arrived,
        """
        SELECT id, run, case_name, executor, variant, purpose, started_at,
               state = 'ok' AND rejected IS NULL AS is_sound, concat_ws(' ', hardware, params, tuned) AS work
        FROM result
        WHERE run = ANY(%(runs)s) AND checked AND (run, case_name, executor, variant) NOT IN (
            SELECT point.run, case_name, executor, variant
            FROM acceptance JOIN point USING (series, time) JOIN series ON series.id = acceptance.series
            WHERE point.result IS NOT NULL)
        ORDER BY id DESC
        """,
        runs=runs,
    )


def save_chosen(db: Database, chosen: Mapping[tuple[str, CaseKey], Chosen]) -> None:
    """Record which results stand for each case, given by run and case. The others are kept."""
    rows = [_row(run, key, **its._asdict()) for (run, key), its in chosen.items()]
    _update(db, list(Chosen._fields), rows, has_words=False)


def runs_from(db: Database, run: str) -> list[str]:
    """This run and all that started with it or later."""
    return db.column("SELECT id FROM run WHERE started_at >= (SELECT started_at FROM run WHERE id = %(run)s)", run=run)


def attempts(db: Database, runs: list[str] | None) -> Iterator[list[Decided]]:
    """Yield, in batches, the outcomes of these runs, or of all, that have a result."""
    remaining = iter(db.column("SELECT DISTINCT run FROM outcome") if runs is None else runs)
    while batch := list(itertools.islice(remaining, _RUNS_AT_A_TIME)):
        yield [_decided(row) for row in db.rows(_ATTEMPTS, runs=batch)]


# The cases that left the suite of the outcome `o` with no successor, and since its last whole night. A night is whole
# if it planned all that stayed in the suite.
_JUST_LEFT = """
    SELECT array_agg(DISTINCT gone.case_name)
    FROM tracked own
    JOIN tracked gone ON gone.suite = own.suite AND gone.dropped AND gone.variant = 'default'
    JOIN run last ON last.id = gone.run
    JOIN run tonight ON tonight.id = o.run AND tonight.started_at > last.started_at
    WHERE (own.case_name, own.executor, own.variant) = (o.case_name, o.executor, o.variant)
      AND gone.case_name <> o.case_name
      AND (gone.case_name, gone.executor) NOT IN (SELECT old_case_name, old_executor FROM succession)
      AND NOT EXISTS (
          SELECT FROM run night
          WHERE night.kind = 'night' AND night.started_at > last.started_at AND night.started_at < tonight.started_at
            AND EXISTS (SELECT FROM outcome JOIN tracked USING (case_name, executor, variant)
                        WHERE outcome.run = night.id AND tracked.suite = own.suite)
            AND NOT EXISTS (
                SELECT case_name, executor FROM outcome JOIN tracked USING (case_name, executor, variant)
                WHERE outcome.run = last.id AND NOT tracked.dropped
                EXCEPT SELECT case_name, executor FROM outcome WHERE outcome.run = night.id))"""

# OFFSET and LIMIT keep each step a look-up by key, whatever the planner believes about a run that it has not seen.
_ATTEMPTS = f"""
    SELECT o.run, o.case_name, o.executor, o.variant, o.state, o.reason, o.fault, o.unchecked, o.result,
           o.evidence, o.loss, o.ratio, o.ratio_low, o.ratio_high, result.repeatability,
           o.rerun IS NOT NULL AS has_rerun, result.state AS result_state, result.reason AS result_reason,
           result.rejected, reports.*,
           CASE WHEN o.held_to = '{{}}' AND o.variant = 'default' THEN ({_JUST_LEFT}) END AS left_as_it_came,
           result.state = 'unsupported' AND EXISTS (
               SELECT FROM result earlier JOIN run ON run.id = earlier.run AND run.counts
               WHERE (earlier.case_name, earlier.executor, earlier.state) = (o.case_name, o.executor, 'ok')
                 AND earlier.started_at < result.started_at) AS ran_before
    FROM outcome o,
    LATERAL (SELECT state, reason, rejected, started_at, observation ->> 'repeatability' AS repeatability
             FROM result WHERE id = o.result OFFSET 0) result,
    LATERAL (
        SELECT json_agg(json_build_array(metric, state, nullif(change, 'NaN'), breach, better, paired IS TRUE,
                                         point.ratio, point.ratio_low, point.ratio_high, slow_host,
                                         point.value, series.unit)) AS series
        FROM series, LATERAL (
            SELECT result, breach, value, judgement.* FROM point LEFT JOIN judgement USING (series, time)
            WHERE (point.series, point.time) = (series.id, (SELECT started_at FROM run WHERE id = o.run)) LIMIT 1) point
        WHERE (series.case_name, series.executor, point.result) = (o.case_name, o.executor, o.result)) reports
    WHERE o.run = ANY(%(runs)s)"""


def _decided(row: Row) -> Decided:
    series = [SeriesReport(metric, state and CaseState(state), *rest) for metric, state, *rest in row["series"] or []]
    attempt = Attempt(
        state=State(row["result_state"]),
        reason=row["result_reason"],
        series=series,
        rejected=row["rejected"],
        unchecked=row["unchecked"],
        has_rerun=row["has_rerun"],
        ran_before=row["ran_before"],
        left_as_it_came=row["left_as_it_came"] or (),
        repeatability=Repeatability(row["repeatability"] or Repeatability.UNKNOWN),
    )
    key = CaseKey(row["case_name"], row["executor"], row["variant"])
    decision = Decision(*(row[column] for column in _DECISION_COLUMNS))
    return Decided(row["run"], key, row["result"], attempt, decision)


def save_decisions(db: Database, decisions: Mapping[tuple[str, CaseKey], Decision]) -> None:
    """Store verdicts, given by run and case."""
    rows = [
        _row(run, key, **dict(zip(_DECISION_COLUMNS, decision, strict=True)))
        for (run, key), decision in decisions.items()
    ]
    _update(db, _DECISION_COLUMNS, rows, has_words=False)  # a reason only quotes what is stored already


def save_follow_ups(db: Database, run: str, follow_ups: Mapping[CaseKey, FollowUp]) -> None:
    rows = [_row(run, key, **dict(follow_up)) for key, follow_up in follow_ups.items()]
    _update(db, list(FollowUp.model_fields), rows)


def save_unchecked(db: Database, run: str, problems: Mapping[CaseKey, str | None]) -> None:
    """Record why each case's own expectations could not be checked, or with None that they could."""
    _update(db, ["unchecked"], [_row(run, key, unchecked=problem) for key, problem in problems.items()])


def give_up_missing_metrics(db: Database, run: str, keys: list[CaseKey], who: str, why: str) -> None:
    """Record that a person accepted the absence of the metrics that these cases lacked in this run."""
    _update(db, ["given_up"], [_row(run, key, given_up={"by": who, "why": why}) for key in keys])


def say_why_missing(db: Database, run: str, keys: list[CaseKey], why: str) -> None:
    _update(db, ["reason"], [_row(run, key, reason=why) for key in keys], only_where="o.result IS NULL")


def _row(run: str, key: CaseKey, **values: object) -> Row:
    return {"run": run, **key._asdict(), **values}


def _update(
    db: Database, columns: list[str], rows: list[Row], only_where: str = "true", has_words: bool = True
) -> None:
    if not rows:
        return
    assignments = ", ".join(f"{column} = new.{column}" for column in columns)
    db.execute(
        f"""
        UPDATE outcome o SET {assignments} FROM jsonb_populate_recordset(NULL::outcome, %(rows)s) new
        WHERE (o.run, o.case_name, o.executor, o.variant) = (new.run, new.case_name, new.executor, new.variant)
          AND {only_where}
        """,
        rows=jsonb(rows, has_words),
    )


def of_run(db: Database, run: str, only_tuned_cases: bool = False) -> list[Outcome]:
    """A run's outcomes by name, or only those of the cases that have a tuned variant."""
    return db.records(
        Outcome,
        """
        SELECT o.case_name, o.executor, o.variant, o.tuned, o.state, o.reason, o.fault AS no_answer, o.muted,
               o.speedup_over, o.result, result.params, coalesce(result.document -> 'defaults', '{}') AS defaults,
               result.hardware, result.document ->> 'bound' AS bound, measured.*, o.owner, o.tags, o.evidence,
               o.loss, o.ratio, o.ratio_low, o.ratio_high, result.commit, result.dirty, result.steps_in_a_row,
               coalesce(o.explanation ->> 'what_changed', '') AS cause,
               (SELECT judgement.ratio FROM series JOIN point ON point.series = series.id
                JOIN judgement USING (series, time)
                WHERE (series.case_name, series.executor, point.result) = (o.case_name, o.executor, o.result)
                  AND point.time = (SELECT started_at FROM run WHERE id = o.run)
                  AND metric IN ('throughput', 'step_time') AND judgement.ratio IS NOT NULL
                ORDER BY metric = 'throughput' DESC LIMIT 1) AS speed_ratio
        FROM outcome o
        LEFT JOIN result ON result.id = o.result,
        LATERAL (
            SELECT coalesce(jsonb_object_agg(metric, value), '{}') AS metrics,
                   coalesce(jsonb_object_agg(metric, unit), '{}') AS units
            FROM (SELECT DISTINCT ON (metric) * FROM reading
                  WHERE reading.result IN (o.result, o.rerun) AND metric <> 'outputs'
                    AND result.state = 'ok' AND result.rejected IS NULL
                  ORDER BY metric, reading.result = o.result) latest) measured
        WHERE o.run = %(run)s
          AND (NOT %(only_tuned)s
               OR o.case_name IN (SELECT case_name FROM outcome WHERE run = %(run)s AND variant = 'tuned'))
        ORDER BY o.case_name, o.executor, o.variant
        """,
        only_tuned=only_tuned_cases,
        run=run,
    )
