"""Which series share a chart, in which order and under which names. static/charts.js draws them."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.results import Purpose
from pipeline.store.pages import series as stored
from pipeline.store.pages.series import EnvironmentChange, LaunchSteps, Points, Series
from pipeline.web import wording
from pipeline.web.site import Site

_CHANGES_IN_A_TOOLTIP = 8


@dataclass(frozen=True)
class Line:
    name: str
    points: Points


@dataclass(frozen=True)
class Marker:
    """The changes of one night to a case's environment."""

    time: int  # milliseconds since 1970
    lines: list[str]


@dataclass(frozen=True)
class StepLine:
    """The timed steps of one launch."""

    name: str
    launch: int
    first_step: int
    step_seconds: list[float]


@dataclass(frozen=True)
class Chart:
    lead: Series  # that of the first line
    lines: list[Line]
    markers: list[Marker]

    @property
    def has_ratios(self) -> bool:
        """Whether some night took turns with the baseline."""
        return any(any(line.points.ratio or []) for line in self.lines)


def worst_first(series: Iterable[Series]) -> list[Series]:
    """The regressed ones by their loss, and then the others, the latest measured first."""

    def order(one: Series) -> tuple[bool, float, float, str, str]:
        loss = (one.loss or 0) if one.regressed else 0
        return not one.regressed, -loss, -one.time.timestamp(), one.executor, one.variant

    return sorted(series, key=order)


def by_place(series: Sequence[Series]) -> list[list[Series]]:
    """Group a case's series by hardware and executor, with the worst group first. Each keeps the order it had."""
    places = dict.fromkeys((one.hardware, one.executor) for one in worst_first(current(series)))
    return [[one for one in series if (one.hardware, one.executor) == place] for place in places]


def current(series: Sequence[Series]) -> list[Series]:
    """Those that no series with other parameters has replaced."""
    newest = {}
    for one in sorted(series, key=lambda one: one.time):
        newest[one.hardware, one.executor, one.variant, one.metric] = one
    return [one for one in series if one in newest.values()]


def leading(series: Sequence[Series]) -> Series:
    """Of one place's series, speed first, the one that speaks for it: the first that regressed, if any did."""
    standing = current(series)
    return next((one for one in standing if one.regressed), standing[0])


def main_chart(site: Site, lead: Series, series: Sequence[Series], changes: Sequence[EnvironmentChange]) -> Chart:
    """One metric in one place: the lead, beside its tuned or default variant and the series that it replaced."""
    same = (lead.hardware, lead.executor, lead.metric, lead.unit)
    others = [one for one in series if (one.hardware, one.executor, one.metric, one.unit) == same and one != lead]
    here = [change for change in changes if change.executor == lead.executor]
    return Chart(lead, _lines(site, [lead, *others], in_detail=True), _markers(here))


def charts_by_metric(site: Site, series: Sequence[Series]) -> list[Chart]:
    """A small chart for each metric, with a line for each place and variant."""
    metrics = dict.fromkeys((one.metric, one.unit) for one in series)
    groups = [worst_first(one for one in series if (one.metric, one.unit) == metric) for metric in metrics]
    return [Chart(group[0], _lines(site, group, in_detail=False), []) for group in groups]


def step_lines(launches: Iterable[LaunchSteps]) -> list[StepLine]:
    lines = []
    for launch in launches:
        parts = [wording.place(launch.hardware, launch.executor)]
        if launch.variant == "tuned":
            parts.append("tuned")
        if launch.purpose == Purpose.CONFIRM:
            parts.append("measured again")
        if timed := launch.step_seconds[launch.warmup_steps :]:
            lines.append(StepLine(", ".join(parts), launch.launch, launch.warmup_steps + 1, timed))
    return lines


def night_links(site: Site, case: str, charts: Iterable[Chart]) -> dict[str, str | None]:
    """Where a click on a point leads, by run."""
    runs = {run for chart in charts for line in chart.lines for run in line.points.run}
    return {run: site.night_link(run, case) for run in runs}


def _lines(site: Site, series: list[Series], in_detail: bool) -> list[Line]:
    points = stored.points(site.db, [one.series for one in series], in_detail)
    return [Line(line_name(one, series), points[one.series]) for one in series]


def line_name(series: Series, among: Sequence[Series]) -> str:
    """Its hardware and executor, and then whatever else tells it from the others in its place."""
    parts = [wording.place(series.hardware, series.executor) or series.hardware]
    if series.tuned:
        parts.append("tuned")
    place = (series.hardware, series.executor, series.variant)
    siblings = [one.params | one.tuned for one in among if (one.hardware, one.executor, one.variant) == place]
    own = series.params | series.tuned
    differing = {name: value for name, value in own.items() if any(other.get(name) != value for other in siblings)}
    return ", ".join(parts + wording.settings(differing))


def _markers(changes: Sequence[EnvironmentChange]) -> list[Marker]:
    markers = []
    for time, of_night in itertools.groupby(changes, lambda change: change.time):
        lines = [f"{one.name}: {one.before or 'absent'} → {one.after or 'absent'}" for one in of_night]
        markers.append(Marker(int(time.timestamp() * 1000), lines[:_CHANGES_IN_A_TOOLTIP]))
    return markers
