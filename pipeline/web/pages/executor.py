"""One executor: how fast its host has been, its notices, and its cases."""

from pipeline.store.pages import cases, executors, incidents
from pipeline.store.pages.executors import HostSpeed
from pipeline.store.pages.series import Points
from pipeline.web.case_table import case_table, tally
from pipeline.web.charts import Line
from pipeline.web.site import Site


def render(site: Site, name: str) -> str:
    rows = [row for row in cases.last_night(site.db) if row.executor == name]
    unresolved = [one for one in incidents.listed(site.db) if one.unresolved and name in (one.executors or [])]
    speeds = executors.host_speed(site.db, name)
    return site.render(
        "executor",
        name=name,
        tally=tally(rows),
        latest_speeds={speed.hardware: speed for speed in speeds}.values(),
        lines=_lines(speeds),
        night_links={speed.run: site.night_link(speed.run) for speed in speeds},
        notices=executors.notices(site.db, name),
        table=case_table(site, rows, unresolved),
    )


def _lines(speeds: list[HostSpeed]) -> list[Line]:
    """One for each model of hardware, as each sits in hosts of its own. The one that is slowest now comes first."""
    lines = []
    for hardware in {speed.hardware for speed in speeds}:
        nights = [speed for speed in speeds if speed.hardware == hardware]
        points = Points(
            time=[int(night.time.timestamp() * 1000) for night in nights],
            run=[night.run for night in nights],
            value=[night.seconds for night in nights],
            in_baseline=[night.in_baseline for night in nights],
        )
        lines.append(Line(f"host of {hardware}", points))
    return sorted(lines, key=lambda line: -line.points.value[-1])
