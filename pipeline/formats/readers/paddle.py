"""Training logs of PaddlePaddle's suites, whose lines end like `batch_cost: 0.53 s, ips: 241.2 samples/s`."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pipeline.formats import logs
from pipeline.formats.identity import APPROXIMATELY, ITEMS_PER_STEP
from pipeline.formats.model import Hints, Row
from pipeline.formats.settings import SWEEP_RATIO
from pipeline.formats.source import Source

_NUMBER = r"(?P<value>-?\d[\d.]*(?:e[-+]?\d+)?|nan\b|inf\b)"
_SPEED = re.compile(rf"\b(?:avg_)?(?P<name>ips|ips_total): ?{_NUMBER}(?: (?P<unit>[a-zA-Z]+/s(?:ec)?)\b)?")
_BATCH_COST = re.compile(rf"\b(?:avg_)?batch_cost: ?{_NUMBER}")  # in seconds
_BATCH_SIZE = re.compile(r"\b(?:avg_samples|batch_size): ?(\d[\d.]*)")
_BROKEN_LOSS = re.compile(r"\bloss: ?-?(nan|inf)\b", re.I)
_TIME = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[ T](\d\d:\d\d:\d\d)")
_EVALUATION = re.compile(r"\[eval\]|\beval (?:step|batch|iter)", re.I)
_EPOCH = re.compile(r"\bepoch\W{1,3}(\d+)", re.I)
_STEP = re.compile(r"(?:\b(?:global_step|step|iter|batch|batch_id)\W{1,3}|\] \[ *)(\d+)", re.I)


@dataclass
class _Run:
    """The lines of one training, or of one evaluation."""

    position: tuple[int, int] = (0, 0)  # the epoch and the step of its latest line
    time: str | None = None
    diverged: bool = False
    batch_sizes: list[float] = field(default_factory=list)
    items_per_step: list[float] = field(default_factory=list)
    steps: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))  # by metric and unit

    def add(self, line: str) -> None:
        self.position = _position(line)
        self.diverged = bool(_BROKEN_LOSS.search(line))
        if time := _TIME.search(line):
            self.time = "{}-{}-{} {}".format(*time.groups())
        if size := _BATCH_SIZE.search(line):
            self.batch_sizes.append(float(size[1]))
        speeds = list(_SPEED.finditer(line))
        for speed in speeds:
            self.steps[speed["name"], speed["unit"] or "items/s"].append(float(speed["value"]))
        # PaddleOCR prints the cost twice, and the later one is over the same steps as `ips`.
        if costs := _BATCH_COST.findall(line):
            self.steps["batch_cost", "s"].append(float(costs[-1]))
            items = float(speeds[-1]["value"]) * float(costs[-1])
            if math.isfinite(items):
                self.items_per_step.append(items)


def recognises(source: Source) -> bool:
    is_mentioned = b"ips:" in source.data or b"ips_total:" in source.data
    return is_mentioned and not source.documents and any(map(_SPEED.search, source.lines))


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for prefix, runs in _runs(source.lines).items():
        for run, settings in zip(runs, _settings(runs), strict=True):
            fault = "its loss is not finite" if run.diverged else ""
            for (metric, unit), steps in run.steps.items():
                for value in logs.readings(steps, hints):
                    yield Row(prefix + metric, value, unit, time=run.time, fault=fault, settings=settings)


def _settings(runs: list[_Run]) -> list[dict[str, int | str]]:
    """Give each run's batch size. Where the lines leave it out, it still shows in the work of one step."""
    if any(run.batch_sizes for run in runs):
        return [{"batch_size": round(statistics.median(run.batch_sizes))} if run.batch_sizes else {} for run in runs]
    # The work is a product of rounded figures, so only its first three digits are kept.
    work = [round(float(f"{statistics.median(run.items_per_step):.3g}")) if run.items_per_step else 0 for run in runs]
    known = list(filter(None, work))
    if not known:
        return [{} for _ in runs]
    if max(known) >= SWEEP_RATIO * min(known):
        return [{ITEMS_PER_STEP: items} if items else {} for items in work]
    # The runs of this log are alike, but another log may have had another batch size.
    return [{ITEMS_PER_STEP: f"{APPROXIMATELY}{statistics.median_low(known)}"} for _ in runs]


def _runs(lines: list[str]) -> dict[str, list[_Run]]:
    """Sort the lines into runs, by the prefix of their metrics. A new run begins where the steps count anew."""
    runs: dict[str, list[_Run]] = {"": [], "eval_": []}
    for line in filter(_SPEED.search, lines):
        of_phase = runs["eval_" if _EVALUATION.search(line) else ""]
        if not of_phase or _position(line) < of_phase[-1].position:
            of_phase.append(_Run())
        of_phase[-1].add(line)
    return runs


def _position(line: str) -> tuple[int, int]:
    epoch, step = _EPOCH.search(line), _STEP.search(line)
    return int(epoch[1]) if epoch else 0, int(step[1]) if step else 0
