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
from pipeline.processes.process import LOG_BYTES
from pipeline.results import Result

log = logging.getLogger(__name__)

_PROFILER_PATIENCE = 60  # seconds, beside the steps themselves


class ResultBuilder:
    def __init__(self, side: Side, **fields: Any) -> None:
        self.result = side.blank(**fields)
        self.profiled = False  # whether it was tried
        self._log = ""

    def add(self, launched: Result) -> None:
        """`launched` is the result of one launch, or what was known of one that failed."""
        result = self.result
        seen = [each for each in (result.telemetry, launched.telemetry) if each]
        throttled = sorted({reason for each in seen for reason in each.throttled})
        software = launched.software if launched.software.python else result.software
        self.result = result.but(
            defaults=launched.defaults or result.defaults,
            hardware=launched.hardware,
            software=software.but(sources=result.software.sources | software.sources),
            metrics=result.metrics | launched.metrics,
            launches=result.launches + launched.launches,
            tolerance=max(result.tolerance, launched.tolerance),
            telemetry=seen[-1].but(throttled=throttled) if seen else None,
            profile=result.profile or launched.profile,
            bound=result.bound or launched.bound,
        )

    def add_log(self, text: str) -> None:
        self._log = (self._log + text)[-4 * LOG_BYTES :]

    def profile(self, running: ActiveLaunch, launched: Result, on_gpu: bool, steps: int | None = None) -> Result:
        """`launched` with a profile, or as it was: a profiler's failure never costs a measurement."""
        from pipeline.formats.traces import read_trace

        self.profiled = True
        step = statistics.median(running.steady)
        steps = steps or (2 if step < 1 else 1)
        running.limit = running.limit.within(_PROFILER_PATIENCE + 20 * steps * step)
        path = self._artifact("trace.json")
        try:
            running.trace(steps, path)
            self.result = self.result.but(artifacts=self.result.artifacts | {"trace": str(path)})
            return metrics.with_profile(launched, read_trace(path), on_gpu)
        except (Fault, InputError, OSError) as error:
            log.info("%s: no profile: %s", self.result.case, error)
            return launched

    def close(self, **fields: Any) -> Result:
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
