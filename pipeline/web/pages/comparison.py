"""One A/B that was started from Airflow's form."""

from pipeline.results import SPEED
from pipeline.store import comparisons
from pipeline.web import headline
from pipeline.web.site import Site


def render(site: Site, name: str) -> str:
    asked, checked = comparisons.fetch(site.db, name)
    outcome = checked.comparison if checked else None
    shared_metrics = []
    if outcome:
        shared_metrics = [metric for metric in outcome.b.metrics if outcome.a.value(metric) and outcome.b.value(metric)]
    return site.render(
        "comparison",
        asked=asked,
        headline=headline.of_comparison(checked),
        outcome=outcome,
        notes=checked.notes if checked else [],
        metrics=sorted(shared_metrics, key=lambda metric: (metric != SPEED, metric)),
    )
