"""What one night says about each series."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

Column = Any  # an array with one entry for each series; a list, or one number for all, becomes such an array

_KINDS = {"higher_is_better": bool, "repeatable": bool, "confirmed": bool, "group": np.int64, "case": np.int64}


@dataclass
class Evidence:
    """NaN means unknown. When `confirmed`, all but `first_value` describe the second measurement alone."""

    value: Column  # the median over launches; positive
    higher_is_better: Column
    min_change: Column  # a smaller relative change is never reported
    group: Column = 0  # equal for series that shared a machine tonight
    suite: Column = np.nan  # how many series its night had; by default, all that are judged with it
    spread: Column = np.nan  # the launch-to-launch standard deviation of logs
    launches: Column = 1
    floor: Column = 0.0  # nor is a smaller absolute change
    host_loop: Column = np.nan  # give these two only for metrics of wall time
    device_time: Column = np.nan
    case: Column = -1  # equal for the metrics of one case; negative for a series that stands alone
    repeatable: Column = False  # a suspect can be measured again, even if it has one launch
    confirmed: Column = False
    first_value: Column = np.nan
    control: Column = np.nan  # step time of tonight's software over that of the last good, taking turns
    control_low: Column = np.nan  # its 95% interval
    control_high: Column = np.nan

    def __post_init__(self) -> None:
        shape = np.shape(self.value)
        for field in fields(self):
            column = np.asarray(getattr(self, field.name), _KINDS.get(field.name, float))
            setattr(self, field.name, column if column.shape == shape else np.full(shape, column))
        if not np.all(np.isfinite(self.value) & (self.value > 0)):
            raise ValueError("only positive, finite values can be judged")

    @property
    def live(self) -> np.ndarray:
        """Where there is more to go on than one bare number a night."""
        return (self.launches > 1) | self.repeatable | self.confirmed

    @property
    def suite_size(self) -> np.ndarray:
        return np.where(self.suite > 0, self.suite, len(self.suite)).astype(np.float32)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))


def summarize(launch_values: Sequence[float]) -> tuple[float, float]:
    """The `value` and `spread` of one series' launches."""
    value, logs = statistics.median(launch_values), sorted(map(math.log, launch_values))
    if len(logs) < 2:
        return value, math.nan
    if len(logs) > 4:  # one stalled launch does not move the median, so it should not cast doubt on it
        logs[-1], logs[0] = min(logs[-1], 2 * logs[-2] - logs[1]), max(logs[0], 2 * logs[1] - logs[-2])
    offsets = [log - logs[0] for log in logs]  # equal launches give exactly zero
    mean = statistics.fmean(offsets)
    return value, math.sqrt(sum((offset - mean) ** 2 for offset in offsets) / (len(logs) - 1))
