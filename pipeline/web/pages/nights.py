"""The list of runs."""

from pipeline.store.pages import runs
from pipeline.web.case_table import worst_state_first
from pipeline.web.site import Site

RUNS_ON_A_PAGE = 20


def render(site: Site) -> str:
    before = runs.find(site.db, site.query.get("before", ""))
    found = runs.latest(site.db, RUNS_ON_A_PAGE + 1, before)
    shown = found[:RUNS_ON_A_PAGE]
    return site.render(
        "nights",
        runs=shown,
        summaries=runs.summaries(site.db, shown),
        worst_state_first=worst_state_first,
        has_older=len(found) > len(shown),
        has_newer=before is not None,
    )
