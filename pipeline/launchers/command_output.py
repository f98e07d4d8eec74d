"""From what a command wrote to the metrics of one launch."""

import statistics
from pathlib import Path

from pipeline import formats
from pipeline.errors import InputError
from pipeline.faults import Fault, FaultKind
from pipeline.results import METRICS, Metric, now
from pipeline.suite import Case

Measured = dict[str, tuple[float, Metric]]

# The key of a case that does what each option of `import` does.
_CASE_KEYS = {"unit": "units", "setting": "settings", "value": "values", "ignore": "ignore", "pattern": "pattern"}


class Output:
    """The file that a command writes. Make it before the command runs, so that an earlier run's text is known."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self._stamp = self._stamp_now()
        self._before = self._bytes() if self._stamp else b""

    def read(self, case: Case) -> formats.Readings:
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
            return formats.parse(formats.Source(self.name, data, now()), hints)
        except formats.NeedsOption as error:
            keys = dict.fromkeys(_CASE_KEYS.get(option.name, "format") for option in error.options)
            advice = " or ".join(f"`{key}`" for key in keys)
            raise Fault(f"{self.name}: {error.problem}; set the case's {advice}", FaultKind.BAD_OUTPUT) from None
        except InputError as error:
            raise Fault(str(error), FaultKind.BAD_OUTPUT) from None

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


def reported(readings: formats.Readings) -> Measured:
    """The median of each metric. One broken number spoils the launch: the others came from the same run."""
    for row in readings.rejected.itertuples():
        if row.spoils:
            raise Fault(f"{row.metric}: {row.reason}", FaultKind.BAD_OUTPUT)
    measured = {}
    for name, rows in readings.table.groupby("metric", sort=False):
        unit, better = rows[["unit", "better"]].iloc[0]
        standard = METRICS.get(str(name))
        floor = standard.floor if standard and standard.unit == unit else 0
        measured[str(name)] = rows["value"].median(), Metric(unit=unit, better=better, floor=floor)
    if not any(metric.better for _, metric in measured.values()):
        raise Fault(
            f"it reported no time or rate to judge, only: {', '.join(measured) or 'nothing'}", FaultKind.BAD_OUTPUT
        )
    return measured


def with_speed(measured: Measured, many_benchmarks: bool, items: float, wall: float) -> Measured:
    """Add the `throughput` and `step_time` that A/Bs and tuning go by."""
    speed = _speed(measured, many_benchmarks, items) or items / wall
    added = {"throughput": (speed, METRICS["throughput"]), "step_time": (items / speed, METRICS["step_time"])}
    if measured:  # they only restate what is judged already, and one slow-down would be several alarms
        added = {name: (value, metric.but(better=None)) for name, (value, metric) in added.items()}
    return added | measured


def _speed(measured: Measured, many_benchmarks: bool, items: float) -> float | None:
    """One figure of items a second from all that a command reported, if it reported a rate or a time."""
    rates, times = {}, {}
    for name, (value, metric) in measured.items():
        if metric.better == "higher" and metric.unit.endswith("/s"):
            rates[name] = value
        elif metric.better == "lower" and metric.unit == "s":
            times[name] = value
    if "throughput" in rates:
        return rates["throughput"]
    if "step_time" in times:
        return items / times["step_time"]
    speeds = [*rates.values(), *(items / time for time in times.values())]
    if not speeds:
        return None
    return statistics.geometric_mean(speeds) if many_benchmarks else speeds[0]
