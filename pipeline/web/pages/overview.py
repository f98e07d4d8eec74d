"""The first page: is last night fine, and if not, what is worst?"""

from dataclasses import replace

from pipeline.results import now
from pipeline.states import RunKind
from pipeline.store.pages import cases, executors, incidents, runs
from pipeline.store.pages.cases import CaseRow
from pipeline.web import headline
from pipeline.web.case_table import case_table, tally
from pipeline.web.site import Site

_RUNS_LOOKED_AT = 10  # for one that is excluded, and is later than the night that is shown


def render(site: Site) -> str:
    last_night = cases.last_night(site.db)
    listed = incidents.listed(site.db)
    unresolved = sum(incident.unresolved for incident in listed)
    newest = max(last_night, key=lambda row: row.time, default=None)
    excluded_since = [
        run
        for run in runs.latest(site.db, _RUNS_LOOKED_AT)
        if run.excluded_by and run.kind == RunKind.NIGHT and (newest is None or run.started_at > newest.time)
    ]
    return site.render(
        "overview",
        headline=headline.of_last_night(last_night, unresolved, now()),
        newest=newest,
        excluded_since=excluded_since,
        tally=tally(last_night),
        executors=sorted({row.executor for row in last_night}),
        notices=executors.notices(site.db),
        table=case_table(site, with_history(last_night, cases.known_from_history(site.db)), listed),
    )


def with_history(last_night: list[CaseRow], from_history: list[CaseRow]) -> list[CaseRow]:
    """Add what last night does not speak for: imported cases, and a loss on a card that the case did not get then."""
    measured = {(row.case_name, row.executor, row.hardware) for row in last_night}
    by_case = {row.case_name: row for row in last_night}
    rows = list(last_night)
    for row in from_history:
        if (row.case_name, row.executor, row.hardware) not in measured:
            if planned := by_case.get(row.case_name):
                row = replace(row, owner=planned.owner, tags=planned.tags, reason="last night did not measure it here")
            rows.append(row)
    return rows
