"""Which case took the place of which, when one left a suite and another came."""

from collections.abc import Mapping
from typing import NamedTuple

from pipeline.results import Params, Software
from pipeline.states import Placement
from pipeline.store.database import Database, jsonb


class KnownCase(NamedTuple):
    """A case on one executor, with what it ran."""

    name: str
    executor: str
    runs: str  # its workload or its command; empty where that is not known
    params: Params
    software: Software | None = None  # of its latest result

    @property
    def placement(self) -> Placement:
        return self.name, self.executor


def planned(db: Database) -> dict[Placement, str | None]:
    """Each case that was ever planned and has not left its suite, with that suite. An imported case has none."""
    rows = db.rows("SELECT case_name, executor, suite FROM tracked WHERE variant = 'default' AND NOT dropped")
    return {(row["case_name"], row["executor"]): row["suite"] for row in rows}


def gone(db: Database) -> set[Placement]:
    """The cases that have left their suites."""
    rows = db.rows("SELECT case_name, executor FROM tracked WHERE variant = 'default' AND dropped")
    return {(row["case_name"], row["executor"]) for row in rows}


def last_known(db: Database, placement: Placement) -> KnownCase:
    """The case as its latest sound result had it."""
    row = db.row(
        """
        SELECT params, result.document ->> 'workload' AS workload, software.document::text AS software
        FROM result JOIN software ON software.id = result.software
        WHERE (case_name, executor, variant, state) = (%(case)s, %(executor)s, 'default', 'ok')
        ORDER BY started_at DESC LIMIT 1
        """,
        case=placement[0],
        executor=placement[1],
    )
    if row is None:
        return KnownCase(*placement, runs="", params={})
    software = Software.model_validate_json(row["software"])
    command = software.definition.command if software.definition else []
    return KnownCase(*placement, " ".join(command) or row["workload"], row["params"], software)


def predecessors(db: Database) -> dict[Placement, Placement]:
    rows = db.rows("SELECT * FROM succession")
    return {(row["case_name"], row["executor"]): (row["old_case_name"], row["old_executor"]) for row in rows}


def save(db: Database, suite: str, found: Mapping[Placement, Placement], present: list[Placement]) -> None:
    """Record the suite's new successions, and forget those whose case left it again before it ever ran."""
    rows = [
        {"case_name": name, "executor": executor, "old_case_name": old[0], "old_executor": old[1], "suite": suite}
        for (name, executor), old in found.items()
    ]
    db.insert("succession", rows)
    # A case that was replaced has left, also if it was last planned when the suite had another path.
    db.execute(
        """
        UPDATE tracked SET dropped = true FROM jsonb_populate_recordset(NULL::succession, %(rows)s) found
        WHERE (tracked.case_name, tracked.executor) = (found.old_case_name, found.old_executor)
        """,
        rows=jsonb(rows, has_words=False),
    )
    db.execute(
        """
        DELETE FROM succession
        WHERE suite = %(suite)s AND NOT %(present)s::jsonb @> jsonb_build_array(jsonb_build_array(case_name, executor))
          AND (case_name, executor) NOT IN (SELECT case_name, executor FROM tracked)
        """,
        suite=suite,
        present=jsonb(present, has_words=False),
    )
