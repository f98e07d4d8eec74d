"""One case: its history on each model of hardware, worst first."""

from pipeline.store import comparisons
from pipeline.store.pages import cases, incidents, runs, series, tunings
from pipeline.web import charts, commands
from pipeline.web.case_table import with_figures, worst_first
from pipeline.web.site import Site

_RECENT_RUNS = 10
_MOST_COMPARISONS = 5


def render(site: Site, name: str) -> str:
    standing = worst_first(cases.last_night(site.db, name))
    all_series = series.of_case(site.db, name)
    judged = [one for one in all_series if one.better]
    changes = series.environment_changes(site.db, name)

    leads = [charts.leading(of_place) for of_place in charts.by_place(judged)]
    main_charts = [charts.main_chart(site, lead, judged, changes) for lead in leads]
    in_main_charts = {(lead.hardware, lead.executor, lead.metric) for lead in leads}
    others = [one for one in charts.current(judged) if (one.hardware, one.executor, one.metric) not in in_main_charts]
    small_charts = charts.charts_by_metric(site, others)

    newest = max(standing, key=lambda row: row.time, default=None)
    steps_of = site.query.get("run") or (newest and newest.run) or ""
    executors = sorted({row.executor for row in standing})
    offers = [commands.rerun([name]), *(commands.tune(name, executor) for executor in executors)]
    return site.render(
        "case",
        name=name,
        labelled=newest,
        standing=with_figures(site, standing),
        main_charts=main_charts,
        small_charts=small_charts,
        night_links=charts.night_links(site, name, main_charts + small_charts),
        shown_only=charts.by_place(charts.current([one for one in all_series if not one.better])),
        changes=changes,
        nights=with_figures(site, cases.of_recent_runs(site.db, name, _RECENT_RUNS)),
        uncounted={run.run: run for run in runs.latest(site.db, _RECENT_RUNS) if not run.in_baseline},
        incidents=incidents.listed(site.db, name),
        tunings=tunings.listed(site.db, case_name=name),
        comparisons=comparisons.latest(site.db, _MOST_COMPARISONS, name),
        steps_of=steps_of,
        launches=charts.step_lines(series.launches(site.db, name, steps_of)),
        offers=offers if standing else [],  # a case that is known only from its history cannot be run
    )
