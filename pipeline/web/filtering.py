"""Which rows a search or a menu keeps. static/filter.js holds a report's rows to the same two rules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pipeline.results import LOCAL
from pipeline.states import CaseState
from pipeline.store.pages.cases import CaseRow
from pipeline.store.pages.incidents import ListedIncident

# By its name in the URL, what each menu shows while nothing is chosen.
MENUS = {
    "state": "All states",
    "hardware": "All hardware",
    "executor": "All executors",
    "owner": "All owners",
    "tag": "All tags",
}
# `case` has no menu. Links to one case's verdict set it.
_FACETS = [*MENUS, "case"]

Facets = dict[str, list[str]]  # the values that a row has, by facet


def facets_of_case(row: CaseRow) -> Facets:
    return {
        "case": [row.case_name],
        "state": [row.state],
        "hardware": [row.hardware] if row.hardware and row.hardware != "unknown" else [],
        "executor": [row.executor],
        "owner": [row.owner] if row.owner else [],
        "tag": row.tags or [],
    }


def facets_of_incident(incident: ListedIncident) -> Facets:
    return {
        "case": incident.cases or [],
        "state": [CaseState.REGRESSED] if incident.unresolved else [],
        "hardware": incident.hardware or [],
        "executor": incident.executors or [],
        "owner": incident.owners or [],
        "tag": incident.tags or [],
    }


def searchable_text(facets: Facets) -> str:
    """All that a row shows of itself but its state. The executor of a suite that names none is not shown."""
    executors = [name for name in facets["executor"] if name != LOCAL]
    return " ".join([*facets["case"], *facets["hardware"], *executors, *facets["owner"], *facets["tag"]]).lower()


@dataclass(frozen=True)
class Filter:
    search: str
    chosen: dict[str, str]  # by facet

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> "Filter":
        return cls(query.get("search", ""), {facet: query[facet] for facet in _FACETS if query.get(facet)})

    def keeps(self, facets: Facets) -> bool:
        """A row needs every chosen value, and every word of the search somewhere in its text."""
        if not all(value in facets[facet] for facet, value in self.chosen.items()):
            return False
        wanted = self.search.lower().split()
        text = searchable_text(facets) if wanted else ""
        return all(word in text for word in wanted)

    def menus(self, rows: Iterable[Facets]) -> dict[str, list[str]]:
        """The choices of each menu that would tell some rows from others, or that has a choice made."""
        rows = list(rows)
        menus = {}
        for facet in MENUS:
            kinds_of_row = {tuple(row[facet]) for row in rows}
            choices = {value for values in kinds_of_row for value in values}
            if facet in self.chosen:
                menus[facet] = sorted(choices | {self.chosen[facet]})
            elif len(kinds_of_row) > 1:
                menus[facet] = sorted(choices)
        return menus
