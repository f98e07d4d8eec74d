"""From what a command wrote to the metrics of one launch."""

import math
import statistics
from pathlib import Path
from typing import NamedTuple

from pipeline import formats
from pipeline.errors import InputError
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import quantity
from pipeline.launchers.metrics import Measured
from pipeline.launchers.warmup import warmup_steps
from pipeline.results import MEAN_STEP, METRICS, SPEED, Metric, Result, now
from pipeline.suite import Case

# The key of a case that does what each option of `import` does.
_CASE_KEYS = {"unit": "units", "setting": "settings", "value": "values", "ignore": "ignore", "pattern": "pattern"}

MOST_ERROR_BYTES = 64 * 2**20  # of a standard error that may have to be read; it is held in memory
_FEWEST_FOR_A_WARMUP = 3  # readings of one metric in one run; from this many on, they are taken to be steps


class Series(NamedTuple):
    """All that one run reported of one metric, in order."""

    values: list[float]
    metric: Metric

    @property
    def is_rate(self) -> bool:
        return self.metric.better == "higher" and self.metric.unit.endswith("/s")

    @property
    def is_time(self) -> bool:
        return self.metric.better == "lower" and self.metric.unit == "s"

    def step_times(self, items: float) -> list[float]:
        return [items / value for value in self.values] if self.is_rate else self.values

    def median_step(self, items: float) -> float:
        median = statistics.median(self.values)
        return items / median if self.is_rate else median


class Run(NamedTuple):
    """What one run of a command measured."""

    measured: Measured
    mean_step: float
    steps: int | None  # how many it printed


class Output:
    """The file that a command writes. Make it before the command runs, so that an earlier run's text is known."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self._stamp = self._stamp_now()
        self._before = self._bytes() if self._stamp else b""

    def read(self, case: Case, standard_error: bytes | None = b"") -> formats.Readings:
        """Read it, or else `standard_error`, which is where Python's `logging` prints. That is None if it was cut."""
        if self._stamp_now() in (None, self._stamp):
            raise Fault(f"the command did not write {self.name}", FaultKind.BAD_OUTPUT)
        data = self._new_bytes(is_table=case.format == "csv" or self.path.suffix.lower() == ".csv")
        hints = formats.Hints(
            format=case.format,
            case=case.name,
            pattern=case.pattern,
            units=case.units,
            settings=tuple(case.settings),
            values=tuple(case.values),
            ignored=tuple(case.ignore),
            one_case=True,
        )
        try:
            return self._parse(data, standard_error, hints)
        except formats.NeedsOption as error:
            keys = dict.fromkeys(_CASE_KEYS.get(option.name, "format") for option in error.options)
            advice = " or ".join(f"`{key}`" for key in keys)
            raise Fault(f"{self.name}: {error.problem}; set the case's {advice}", FaultKind.BAD_OUTPUT) from None
        except InputError as error:
            raise Fault(str(error), FaultKind.BAD_OUTPUT) from None

    def _parse(self, data: bytes, standard_error: bytes | None, hints: formats.Hints) -> formats.Readings:
        try:
            return formats.parse(formats.Source(self.name, data, now()), hints)
        except InputError as error:
            if isinstance(error, formats.NeedsOption):
                raise
            if standard_error is None:
                too_long = f"its standard error passed {quantity(MOST_ERROR_BYTES, 'B')}"
                raise InputError(f"{error}, and {too_long}; write the results to a file, and set `output`") from None
            if not standard_error.strip():
                raise
            try:
                return formats.parse(formats.Source("its standard error", standard_error, now()), hints)
            except InputError as second_error:
                says_more = isinstance(second_error, formats.NeedsOption) or not data.strip()
                raise second_error if says_more else error from None

    def _new_bytes(self, is_table: bool) -> bytes:
        """The file, or only its new part where the command appended to it. A table keeps its header."""
        data = self._bytes()
        was_appended_to = self._before and len(data) > len(self._before) and data.startswith(self._before)
        if not was_appended_to:
            return data
        header = data[: data.find(b"\n") + 1] if is_table else b""
        return header + data[len(self._before) :]

    def _stamp_now(self) -> tuple[int, int] | None:
        return (self.path.stat().st_mtime_ns, self.path.stat().st_size) if self.path.is_file() else None

    def _bytes(self) -> bytes:
        try:
            return formats.Source.open(self.path).data
        except InputError as error:
            raise Fault(str(error), FaultKind.BAD_OUTPUT) from None


def reported(readings: formats.Readings) -> dict[str, Series]:
    """The readings of each metric. One broken number spoils the launch: the others came from the same run."""
    for row in readings.rejected.itertuples():
        if row.spoils:
            raise Fault(f"{row.metric}: {row.reason}", FaultKind.BAD_OUTPUT)
    series = {}
    for name, rows in readings.table.groupby("metric", sort=False):
        unit, better = rows[["unit", "better"]].iloc[0]
        standard = METRICS.get(str(name))
        floor = standard.floor if standard and standard.unit == unit else 0
        series[str(name)] = Series(rows["value"].tolist(), Metric(unit=unit, better=better, floor=floor))
    if not any(each.metric.better for each in series.values()):
        raise Fault(
            f"it reported no time or rate to judge, only: {', '.join(series) or 'nothing'}", FaultKind.BAD_OUTPUT
        )
    return series


def summarize(series: dict[str, Series], many_benchmarks: bool, items: float, wall_seconds: float) -> Run:
    """Take each metric's median, and add the one speed that A/Bs and tuning go by."""
    speeds = _series_of_speed(series, many_benchmarks)
    step_times = [each.step_times(items) for each in speeds] or [[wall_seconds]]
    mean_step = _overall([statistics.fmean(_warm(times)) for times in step_times])
    medians = [each.median_step(items) for each in speeds] or [wall_seconds]
    values = {SPEED: items / mean_step, "step_time": _overall(medians), MEAN_STEP: mean_step}
    added: Measured = {name: (value, METRICS[name]) for name, value in values.items()}
    if series:  # they only restate what is judged already, and one slow-down would be several alarms
        added = {name: (value, metric.but(better=None)) for name, (value, metric) in added.items()}
    readings = max(map(len, step_times))
    if readings >= _FEWEST_FOR_A_WARMUP:  # the medians cannot show a stall, so here the mean says something new
        added[MEAN_STEP] = mean_step, METRICS[MEAN_STEP].but(better="lower")
    own = {name: (statistics.median(each.values), each.metric) for name, each in series.items()}
    return Run(added | own, mean_step, steps=readings if readings > 1 else None)


def log_ratio_of_shared_benchmarks(a: Result, b: Result, items_ratio: float) -> float | None:
    """Return B's step against A's over the benchmarks that both ran, or None unless only one side ran some.

    A command's speed is the mean of all its benchmarks, so a new slow one would look like a loss, and a fast one
    would hide one.
    """
    before, after = _benchmark_times(a, items=1), _benchmark_times(b, items=items_ratio)
    shared = before.keys() & after.keys()
    if not shared or before.keys() == after.keys():
        return None
    return statistics.fmean(math.log(after[name] / before[name]) for name in shared)


def _benchmark_times(result: Result, items: float) -> dict[str, float]:
    """The step time by each rate and time of a single benchmark. Those are named like `matmul/real_time`."""
    of_benchmarks = {
        name: Series(result.readings(name), metric) for name, metric in result.metrics.items() if "/" in name
    }
    return {name: each.median_step(items) for name, each in of_benchmarks.items() if each.is_rate or each.is_time}


def _overall(step_times: list[float]) -> float:
    """The geometric mean of several benchmarks. One alone stays exact."""
    return statistics.geometric_mean(step_times) if len(step_times) > 1 else step_times[0]


def _warm(step_times: list[float]) -> list[float]:
    return step_times[warmup_steps(step_times) :] if len(step_times) >= _FEWEST_FOR_A_WARMUP else step_times


def _series_of_speed(series: dict[str, Series], many_benchmarks: bool) -> list[Series]:
    """Choose the series that stand for a command's speed, if it reported a rate or a time."""
    rates = {name: each for name, each in series.items() if each.is_rate}
    times = {name: each for name, each in series.items() if each.is_time}
    if SPEED in rates:
        return [rates[SPEED]]
    if "step_time" in times:
        return [times["step_time"]]
    speeds = [*rates.values(), *times.values()]
    return speeds if many_benchmarks else speeds[:1]
