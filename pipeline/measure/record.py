"""Gather launches, their logs and their trace into one result."""

import logging
import re
import statistics
from pathlib import Path
from typing import Any

from pipeline import paths
from pipeline.errors import InputError
from pipeline.faults import Fault
from pipeline.launchers import metrics
from pipeline.launchers.launch import ActiveLaunch
from pipeline.launchers.side import Side
from pipeline.masking import mask_text
from pipeline.processes.process import LOG_BYTES
from pipeline.results import Result

log = logging.getLogger(__name__)

TRACED_STEPS = 5  # where a trace is asked for
_PROFILER_SECONDS = 60  # for starting the profiler and writing its trace
_PROFILER_SLOWDOWN = 20  # how many times longer a step may take under it
_MOST_LOG = 4 * LOG_BYTES  # of all the launches together


class ResultBuilder:
    """One side's result while it is being measured."""

    def __init__(self, side: Side, **fields: Any) -> None:
        self.result = side.blank(**fields)
        self._has_profiler_failed = False
        self._log = ""

    @property
    def lacks_profile(self) -> bool:
        """Whether the next launch should be profiled. A launch that is discarded takes its profile with it."""
        return self.result.profile is None and not self._has_profiler_failed

    def add(self, launched: Result) -> None:
        """Merge in the result of one launch, or what was known of one that failed."""
        result = self.result
        telemetries = [each for each in (result.telemetry, launched.telemetry) if each]
        throttled = sorted({reason for each in telemetries for reason in each.throttled})
        software = launched.software if launched.software.python else result.software
        self.result = result.but(
            defaults=launched.defaults or result.defaults,
            hardware=launched.hardware,
            software=software.with_reads_of(result.software),
            metrics=result.metrics | launched.metrics,
            launches=result.launches + launched.launches,
            tolerance=max(result.tolerance, launched.tolerance),
            telemetry=telemetries[-1].but(throttled=throttled) if telemetries else None,
            profile=result.profile or launched.profile,
            bound=result.bound or launched.bound,
            steps_in_a_row=max(result.steps_in_a_row or 0, launched.steps_in_a_row or 0) or None,
            growth=list({growth.what: growth for growth in result.growth + launched.growth}.values()),
        )

    def add_log(self, text: str) -> None:
        self._log = (self._log + text)[-_MOST_LOG:]

    def profile(self, running: ActiveLaunch, launched: Result, on_gpu: bool, steps: int | None = None) -> Result:
        """Trace a few steps, and return `launched` with their profile, or as it was if the profiler fails."""
        from pipeline.formats.traces import read_trace

        step = statistics.median(running.steady)
        steps = steps or (2 if step < 1 else 1)  # a step of a second or more is costly to repeat
        running.limit = running.limit.within(_PROFILER_SECONDS + _PROFILER_SLOWDOWN * steps * step)
        path = self._artifact("trace.json")
        try:
            running.trace(steps, path)
            self.result = self.result.but(artifacts=self.result.artifacts | {"trace": str(path)})
            return metrics.with_profile(launched, read_trace(path), on_gpu)
        except (Fault, InputError, OSError) as error:
            log.info("%s: no profile: %s", self.result.case, mask_text(str(error)))
            self._has_profiler_failed = True
            return launched

    def close(self, **fields: Any) -> Result:
        """Write the log, and return the result with these last fields."""
        if self._log:
            path = self._artifact("log")
            path.write_text(self._log, "utf-8")
            fields["artifacts"] = self.result.artifacts | {"log": str(path)}
        return self.result.but(**fields)

    def _artifact(self, ending: str) -> Path:
        folder = paths.home() / "artifacts" / _file_name(self.result.run)
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{_file_name(self.result.case)}-{self.result.id[:8]}.{ending}"


def _file_name(name: str) -> str:
    return re.sub(r"^\.|[^\w.+:=-]", "_", name, flags=re.ASCII)[:120]
