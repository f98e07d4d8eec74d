"""The series and points that come from other tools' files."""

from typing import TYPE_CHECKING

from pipeline.store.database import Database, Row

if TYPE_CHECKING:
    import pandas as pd


def default_series(db: Database, cases: list[str]) -> list[Row]:
    """Those that nights measure come last, and of those the latest."""
    return db.rows(
        """
        SELECT * FROM (
            SELECT id, case_name, executor, hardware, metric, unit, better, params, latest_at,
                   EXISTS (SELECT FROM result WHERE (result.case_name, result.executor, result.params, result.hardware)
                           = (series.case_name, series.executor, series.params, series.hardware)) AS live
            FROM series WHERE variant = 'default' AND case_name = ANY(%(cases)s)) found
        ORDER BY live, latest_at NULLS FIRST, id
        """,
        cases=cases,
    )


def stored_points(db: Database, series: list[int]) -> "pd.DataFrame":
    """`time` is in microseconds."""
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


def set_direction(db: Database, series: int, better: str) -> None:
    db.execute("UPDATE series SET better = %(to)s, memory_version = NULL WHERE id = %(id)s", to=better, id=series)


def add_points(db: Database, points: "pd.DataFrame") -> None:
    db.copy("point", points)
    db.execute("ANALYZE run, series, point")  # or the replay is planned for tables that it believes to be empty
