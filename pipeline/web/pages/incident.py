"""One incident: what got slower and where, its cause, and what to do."""

from pipeline.explain import Explanation
from pipeline.store.pages import cases, incidents, series, tunings
from pipeline.store.pages.incidents import HeldSeries, Incident
from pipeline.web import charts, commands
from pipeline.web.charts import Chart
from pipeline.web.commands import Offer
from pipeline.web.site import Site

_MOST_CHARTS = 3


def render(site: Site, name: str) -> str:
    incident = incidents.fetch(site.db, int(name))
    held = incidents.held_series(site.db, incident.incident)
    worst_case = [one for one in held if one.case_name == held[0].case_name]
    its_charts = _charts(site, worst_case) if held else []
    return site.render(
        "incident",
        incident=incident,
        cause=incident.explanation and Explanation.model_validate(incident.explanation),
        held=held[: site.most_rows],
        held_in_all=len(held),
        charts=its_charts,
        night_links=charts.night_links(site, held[0].case_name, its_charts) if held else {},
        tunings=tunings.listed(site.db, incident=incident.incident),
        offers=_offers(site, incident, held) if incident.unresolved else [],
    )


def _charts(site: Site, held: list[HeldSeries]) -> list[Chart]:
    """A chart for each place where the incident holds this case. Places where the case is healthy have none."""
    case = held[0].case_name
    all_series = series.of_case(site.db, case)
    by_id = {one.series: one for one in all_series}
    leads: dict[tuple[str, str], series.Series] = {}
    for one in held:
        if one.series in by_id:  # a fingerprint of outputs is no number
            leads.setdefault((one.hardware, one.executor), by_id[one.series])
    changes = series.environment_changes(site.db, case)
    return [charts.main_chart(site, lead, all_series, changes) for lead in list(leads.values())[:_MOST_CHARTS]]


def _offers(site: Site, incident: Incident, held: list[HeldSeries]) -> list[Offer]:
    offers = [commands.acknowledge(incident.incident), commands.accept(incident.incident)]
    worst = held[0]
    if cases.last_night(site.db, worst.case_name):  # otherwise it is known only from imported history
        offers += [commands.rerun(incident.cases or []), commands.tune(worst.case_name, worst.executor)]
    return offers
