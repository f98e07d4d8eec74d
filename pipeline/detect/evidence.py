"""What one night says about each series."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from pipeline.detect.constants import FEWEST_LAUNCHES_TO_WINSORIZE

Column = Any  # an array with one entry for each series; a list, or one number for all, becomes such an array

_KINDS = {"higher_is_better": bool, "repeatable": bool, "is_rerun": bool, "group": np.int64, "case": np.int64}


@dataclass
class Evidence:
    """Tonight's measurements, with one entry for each series. NaN means unknown.

    Where `is_rerun` is set, every field but `first_value` describes the second measurement alone.
    """

    value: Column  # the median over launches; positive
    higher_is_better: Column
    min_change: Column  # a smaller relative change is never reported
    group: Column = 0  # equal for series that shared a machine tonight
    suite: Column = np.nan  # how many series its night had; by default, all that are judged with it
    spread: Column = np.nan  # s: the standard deviation of the logs of the launches
    launches: Column = 1  # n
    floor: Column = 0.0  # a smaller absolute change, in the value's unit, is never reported
    host_loop: Column = np.nan  # the time of a fixed Python loop beside the steps; only for metrics of wall time
    device_time: Column = np.nan  # how long the device is busy in a step; only for metrics of wall time
    case: Column = -1  # equal for the metrics of one case; negative for a series that stands alone
    repeatable: Column = False  # a suspect can be measured again, even if it has one launch
    is_rerun: Column = False  # this is a suspect's second measurement, whether it proves or clears it
    first_value: Column = np.nan  # the value that made it a suspect
    control: Column = np.nan  # step time of tonight's software over that of the last good, taking turns
    control_low: Column = np.nan  # the 95% interval of that ratio
    control_high: Column = np.nan

    def __post_init__(self) -> None:
        shape = np.shape(self.value)
        for field in fields(self):
            column = np.asarray(getattr(self, field.name), _KINDS.get(field.name, float))
            setattr(self, field.name, column if column.shape == shape else np.full(shape, column))
        if not np.all(np.isfinite(self.value) & (self.value > 0)):
            raise ValueError("only positive, finite values can be judged")

    @property
    def has_launches(self) -> np.ndarray:
        """Where launches stand behind the value, or can be made: there is more than one bare number a night."""
        return (self.launches > 1) | self.repeatable | self.is_rerun

    @property
    def sign(self) -> np.ndarray:
        """What the log of a value is multiplied by to give its cost: -1 where higher is better, else 1."""
        return 1 - 2 * self.higher_is_better.astype(np.float32)

    @property
    def launch_variance(self) -> np.ndarray:
        """s^2, or zero where it is unknown."""
        return np.fmax(self.spread.astype(np.float32), 0) ** 2

    @property
    def suite_size(self) -> np.ndarray:
        """`suite`, with its default filled in."""
        return np.where(self.suite > 0, self.suite, len(self.suite)).astype(np.float32)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))


def summarize(launch_values: Sequence[float]) -> tuple[float, float]:
    """Return the `value` and `spread` of one series' launches: their median, and the winsorized s.d. of their logs."""
    value = statistics.median(launch_values)
    logs = sorted(map(math.log, launch_values))
    if len(logs) < 2:
        return value, math.nan
    if len(logs) >= FEWEST_LAUNCHES_TO_WINSORIZE:
        # One stalled launch does not move the median, so it should not cast doubt on it. Each extreme may lie beyond
        # its neighbour by at most the range of the launches between the extremes.
        logs[-1] = min(logs[-1], 2 * logs[-2] - logs[1])
        logs[0] = max(logs[0], 2 * logs[1] - logs[-2])
    offsets = [log - logs[0] for log in logs]  # Equal launches then give exactly zero.
    mean = statistics.fmean(offsets)
    variance = sum((offset - mean) ** 2 for offset in offsets) / (len(logs) - 1)
    return value, math.sqrt(variance)
