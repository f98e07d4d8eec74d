"""The table of cases that the overview, a run and an executor share, with the incidents that go with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.states import CaseState
from pipeline.store.pages import cases
from pipeline.store.pages.cases import HISTORY_ONLY, CaseRow, Figure
from pipeline.store.pages.incidents import ListedIncident
from pipeline.web.filtering import MENUS, Facets, Filter, facets_of_case, facets_of_incident, searchable_text
from pipeline.web.site import Site

# After the regressed cases and those with no answer.
_QUIET_STATES = [CaseState.IMPROVED, CaseState.PASS, CaseState.LEARNING, CaseState.UNSUPPORTED, HISTORY_ONLY]


@dataclass(frozen=True)
class ShownCase:
    row: CaseRow
    figure: Figure | None

    @property
    def is_current(self) -> bool:
        """Whether the figure is of the row's own night, and that night is recent."""
        if self.figure is None or self.row.run is None or self.row.state == "stale":
            return False
        return self.figure.time == self.row.time


@dataclass(frozen=True)
class CaseTable:
    filter: Filter
    menus: dict[str, list[str]]
    cases: list[ShownCase]
    matching: int  # how many the filter keeps, of which `cases` are the worst
    incidents: list[ListedIncident]

    labels = MENUS

    @staticmethod
    def marks(item: CaseRow | ListedIncident) -> dict[str, Facets | str]:
        """What a report's script filters a row by."""
        facets = facets_of_case(item) if isinstance(item, CaseRow) else facets_of_incident(item)
        return {"facets": facets, "text": searchable_text(facets)}


def urgency(row: CaseRow) -> int:
    """Lower is worse. A muted case needs nobody this morning, so it follows the others that are in trouble."""
    if row.state == CaseState.REGRESSED or row.no_answer:
        if row.muted:
            return 2
        return 0 if row.state == CaseState.REGRESSED else 1
    return 3 + (_QUIET_STATES.index(row.state) if row.state in _QUIET_STATES else 0)


def worst_first(rows: Sequence[CaseRow]) -> list[CaseRow]:
    """By urgency, then by the size of the loss. Passes go by name, as their losses are noise."""

    def order(row: CaseRow) -> tuple[int, float, str, str, str]:
        loss = 0.0
        if row.state in (CaseState.REGRESSED, CaseState.INCONCLUSIVE):
            loss = float("inf") if row.loss is None else row.loss  # changed outputs have no size
        return urgency(row), -loss, row.case_name, row.executor, row.variant

    return sorted(rows, key=order)


def tally(rows: Sequence[CaseRow]) -> dict[str, int]:
    """How many rows have each state, the worst state first. Muted ones are counted apart."""
    return worst_state_first(Counter(f"{row.state}, muted" if row.muted else row.state for row in rows))


def worst_state_first(counts: Mapping[str, int]) -> dict[str, int]:
    def order(state: str) -> tuple[bool, int, str]:
        return state != CaseState.REGRESSED, _QUIET_STATES.index(state) if state in _QUIET_STATES else -1, state

    return {state: counts[state] for state in sorted(counts, key=order)}


def with_figures(site: Site, rows: Sequence[CaseRow]) -> list[ShownCase]:
    return [ShownCase(*pair) for pair in zip(rows, cases.figures(site.db, rows), strict=True)]


def case_table(site: Site, rows: Sequence[CaseRow], incidents: Sequence[ListedIncident]) -> CaseTable:
    wanted = Filter.from_query(site.query)
    facets = [facets_of_case(row) for row in rows]
    kept = worst_first([row for row, its_facets in zip(rows, facets, strict=True) if wanted.keeps(its_facets)])
    return CaseTable(
        filter=wanted,
        menus=wanted.menus(facets),
        cases=with_figures(site, kept[: site.most_rows]),
        matching=len(kept),
        incidents=[incident for incident in incidents if wanted.keeps(facets_of_incident(incident))],
    )
