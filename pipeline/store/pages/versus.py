"""Two nights, commits or models of hardware side by side. The arithmetic is in sql/views/40_comparing.sql."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from psycopg2.errors import InvalidParameterValue

from pipeline.errors import InputError
from pipeline.store.database import Database


class Axis(StrEnum):
    """What the two sides are."""

    NIGHT = auto()
    COMMIT = auto()
    HARDWARE = auto()


FUNCTIONS = {Axis.NIGHT: "compare_runs", Axis.COMMIT: "compare_commits", Axis.HARDWARE: "compare_hardware"}


@dataclass(frozen=True)
class ComparedCase:
    case_name: str
    executor: str
    hardware: str | None  # None where the sides are models of hardware
    unit: str
    shared: bool
    value_a: float | None
    value_b: float | None
    time_a: datetime | None
    time_b: datetime | None
    run_a: str | None
    run_b: str | None
    dirty_a: bool | None
    dirty_b: bool | None
    speedup: float | None  # above 1 where B is better
    overall: float | None  # the same in every row


@dataclass(frozen=True)
class MeasuredCommit:
    commit: str
    subject: str
    time: datetime  # of the latest run that measured it


def compare(db: Database, axis: Axis, a: str, b: str, metric: str) -> list[ComparedCase]:
    """Worst first, and then those that only one side has. A name that is unknown or ambiguous is an InputError."""
    hardware = "NULL AS hardware" if axis is Axis.HARDWARE else "hardware"
    query = f"""
        SELECT case_name, executor, {hardware}, unit, shared, value_a, value_b, time_a, time_b, run_a, run_b,
               dirty_a, dirty_b, speedup, overall
        FROM {FUNCTIONS[axis]}(%(a)s, %(b)s, %(metric)s) ORDER BY speedup NULLS LAST, case_name, executor"""
    try:
        return db.records(ComparedCase, query, a=a, b=b, metric=metric)
    except InvalidParameterValue as error:
        raise InputError(error.diag.message_primary) from None


def metrics(db: Database) -> list[str]:
    """Those that are judged: throughput, and then the others by how many series they have."""
    return db.column(
        "SELECT metric FROM latest WHERE better IS NOT NULL"
        " GROUP BY 1 ORDER BY metric = 'throughput' DESC, count(*) DESC, 1"
    )


def hardware(db: Database) -> list[str]:
    """The models, with the one that has the most series first."""
    return db.column("SELECT hardware FROM latest GROUP BY 1 ORDER BY count(*) DESC, 1")


def commits(db: Database, runs: list[str]) -> list[MeasuredCommit]:
    """The commits of those of these runs that count, newest first and each once."""
    return db.records(
        MeasuredCommit,
        """
        SELECT commit, max(subject) AS subject, max(time) AS time FROM commits
        WHERE run = ANY(%(runs)s) AND in_baseline GROUP BY 1 ORDER BY time DESC
        """,
        runs=runs,
    )
