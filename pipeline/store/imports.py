"""The series and points that come from other tools' files."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from pipeline.results import OUTPUTS, Document, Params
from pipeline.store.database import Database, jsonb
from pipeline.store.records import SeriesRecord

if TYPE_CHECKING:
    import pandas as pd


class Origin(Document):
    """What the file of an imported series said that it is. See `formats.identity`."""

    name: str
    settings: tuple[tuple[str, str], ...]
    folder: str  # this and `file` are empty unless the folder tells cases apart
    file: str


class Series(SeriesRecord):
    id: int
    better: str | None
    live: bool  # nights measure it
    origin: Origin | None


class NewSeries(SeriesRecord):
    better: str | None
    floor: float
    params: Params


class Placement(Document):
    """Where the series of one case went."""

    case: str
    hardware: str
    executor: str
    series: int
    new_series: int


class OpenedIncident(Document):
    id: int
    summary: str


class LastIds(NamedTuple):
    """Whatever has a higher id was made later."""

    series: int
    incident: int


def related_series(db: Database, names: Collection[str]) -> list[Series]:
    """List the untuned series of the cases that have these names, whatever follows in brackets.

    Those that nights measure come last, and of those the latest.
    """
    return db.records(
        Series,
        """
        SELECT id, case_name, executor, hardware, metric, unit, better, imported_as AS origin,
               EXISTS (SELECT FROM result WHERE (result.case_name, result.executor, result.params, result.hardware)
                       = (series.case_name, series.executor, series.params, series.hardware)) AS live
        FROM series
        WHERE variant = 'default'
          AND (split_part(case_name, '[', 1) = ANY(%(stems)s)
               OR split_part(imported_as ->> 'name', '[', 1) = ANY(%(stems)s))
        ORDER BY live, latest_at NULLS FIRST, id
        """,
        stems=list({name.partition("[")[0] for name in names}),
    )


def executors_by_hardware(db: Database) -> dict[str, set[str]]:
    """Say which executors have measured on each hardware."""
    executors = defaultdict(set)
    for row in db.rows("SELECT DISTINCT hardware, executor FROM result"):
        executors[row["hardware"]].add(row["executor"])
    return executors


def add_series(db: Database, series: list[NewSeries]) -> None:
    db.insert("series", [one.model_dump() for one in series])


def set_origins(db: Database, origins: dict[int, Origin]) -> None:
    db.execute(
        "UPDATE series SET imported_as = new.origin"
        " FROM jsonb_to_recordset(%(rows)s) AS new (id integer, origin jsonb) WHERE series.id = new.id",
        rows=jsonb([{"id": series, "origin": origin.model_dump()} for series, origin in origins.items()]),
    )


def set_direction(db: Database, series: int, better: str | None) -> None:
    db.execute("UPDATE series SET better = %(to)s, memory_version = NULL WHERE id = %(id)s", to=better, id=series)


def add_runs(db: Database, starts: dict[str, datetime]) -> None:
    db.insert("run", [{"id": run, "kind": "import", "started_at": time.isoformat()} for run, time in starts.items()])


def stored_points(db: Database, series: list[int]) -> "pd.DataFrame":
    """Fetch the points of these series, with `time` in microseconds."""
    return db.frame(
        "SELECT series, (extract(epoch FROM time) * 1e6)::bigint AS time, value, result IS NULL AS imported"
        " FROM point WHERE series = ANY(%(series)s)",
        series=series,
    )


def drop_points(db: Database, points: "pd.DataFrame") -> None:
    db.execute(
        "DELETE FROM point WHERE (series, time) IN (SELECT * FROM unnest(%(series)s::int[], %(times)s::timestamptz[]))",
        series=points["series"].tolist(),
        times=points["time"].tolist(),
    )


def add_points(db: Database, points: "pd.DataFrame") -> None:
    db.copy("point", points)
    db.execute("ANALYZE run, series, point")  # or the replay is planned for tables that it believes to be empty


def last_ids(db: Database) -> LastIds:
    return LastIds(*(db.column(f"SELECT coalesce(max(id), 0) FROM {table}")[0] for table in LastIds._fields))


def placements(db: Database, series: list[int], runs: list[str], before: LastIds) -> list[Placement]:
    """Count by case the given series, those that have points in the given runs, and those that are new."""
    return db.records(
        Placement,
        """
        SELECT case_name AS "case", hardware, executor, count(*) AS series,
               count(*) FILTER (WHERE id > %(last)s) AS new_series
        FROM series
        WHERE metric <> %(outputs)s AND (id > %(last)s OR id IN (
            SELECT unnest(%(series)s::int[]) UNION SELECT series FROM point WHERE run = ANY(%(runs)s)))
        GROUP BY case_name, hardware, executor
        ORDER BY min(id)
        """,
        series=series,
        runs=runs,
        last=before.series,
        outputs=OUTPUTS,
    )


def opened_incidents(db: Database, before: LastIds) -> list[OpenedIncident]:
    """List the incidents that are new and still stand, the largest first."""
    return db.records(
        OpenedIncident,
        "SELECT id, summary FROM incident WHERE id > %(last)s AND state IN ('open', 'acknowledged')"
        " ORDER BY size DESC NULLS LAST, id",
        last=before.incident,
    )
