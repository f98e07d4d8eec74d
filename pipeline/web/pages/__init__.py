"""One module for each kind of page. Each reads its records and fills the template of the same name."""

from collections.abc import Callable

from pipeline import page_names
from pipeline.page_names import Kind
from pipeline.store.pages import find_name
from pipeline.web.pages import case, compare, comparison, executor, incident, nights, overview, run, tuning
from pipeline.web.site import Site

FIXED: dict[str, Callable[[Site], str]] = {
    page_names.NIGHTS: nights.render,
    page_names.COMPARE: compare.render,
    page_names.OVERVIEW: overview.render,
}
# Each is given the site and the thing's name.
OF_KIND: dict[Kind, Callable[..., str]] = {
    Kind.CASE: case.render,
    Kind.COMPARISON: comparison.render,
    Kind.EXECUTOR: executor.render,
    Kind.INCIDENT: incident.render,
    Kind.RUN: run.render,
    Kind.TUNING: tuning.render,
}


def render(site: Site, file: str) -> str | None:
    """The page of this file name, if there is one."""
    if file in FIXED:
        return FIXED[file](site)
    if not (parts := page_names.PAGE.fullmatch(file)):
        return None
    kind, digest = Kind(parts[1]), parts[2]
    name = find_name(site.db, kind, digest)
    return None if name is None else OF_KIND[kind](site, name)
