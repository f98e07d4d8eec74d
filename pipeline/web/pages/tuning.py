"""One tuning: its winner, how to adopt it, and every trial."""

from pipeline.store.pages import tunings
from pipeline.web.site import Site


def render(site: Site, name: str) -> str:
    [tuning] = tunings.listed(site.db, tuning=name)
    return site.render("tuning", tuning=tuning, trials=tunings.trials(site.db, name))
