"""What goes into a reader, and what comes out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from pipeline.formats.identity import Identity
from pipeline.formats.source import Source
from pipeline.results import Result

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

# The module of `readers` for each format, in the order in which they are asked whether a file is theirs.
FORMATS = {
    "nightbench": "own",
    "pytest-benchmark": "pytest_benchmark",
    "google-benchmark": "google_benchmark",
    "asv": "asv",
    "pytorch": "pytorch",
    "github-action-benchmark": "github_action",
    "sglang": "sglang",
    "vllm": "vllm",
    "dllogger": "dllogger",
    "vllm-console": "vllm_console",
    "moe": "moe",
    "paddle": "paddle",
    "hf-trainer": "hf_trainer",
    "csv": "table",
    "pattern": "pattern",
}
# The formats whose files hold many named benchmarks.
SUITES = ("pytest-benchmark", "google-benchmark", "github-action-benchmark", "asv", "pytorch")

SHOWN = "shown"  # in place of a direction: the metric is kept, and never judged

# In a frame of rows, these begin the name of a column that holds an entry of `Row.settings` or `Row.context`.
SETTING_PREFIX = "setting:"
CONTEXT_PREFIX = "context:"

_NOTHING: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class Hints:
    """What the user says about a file. Names of metrics and columns match in any letter case."""

    format: str | None = None
    case: str | None = None
    hardware: str | None = None
    time: datetime | str | None = None
    unit: str | None = None  # of every metric that has none
    units: dict[str, str] = field(default_factory=dict)  # by metric; a unit may end in ":higher", ":lower" or ":shown"
    higher_is_better: bool | None = None  # of every metric that is neither a time nor a rate
    pattern: str | None = None
    settings: tuple[str, ...] = ()  # the columns that tell cases apart
    values: tuple[str, ...] = ()  # the columns that hold measurements
    ignored: tuple[str, ...] = ()  # the columns, or a tool's settings, that are neither
    one_case: bool = False  # all readings belong to `case`, so what tells them apart goes into the metrics' names

    def unit_of(self, metric: str) -> str | None:
        return next((unit for name, unit in self.units.items() if name.lower() == metric.lower()), None)

    def says_setting(self, column: str) -> bool:
        return column.lower() in map(str.lower, self.settings)

    def says_value(self, column: str) -> bool:
        """A unit implies a measurement. A bare "shown" does not: it only asks for the column not to be judged."""
        return column.lower() in map(str.lower, self.values) or self.unit_of(column) not in (None, SHOWN)

    def says_ignored(self, column: str) -> bool:
        return column.lower() in map(str.lower, self.ignored)

    def with_units(self, options: list[str]) -> Self:
        """Add the units of `--unit` options, each of which is "UNIT" or "METRIC=UNIT"."""
        units = {}
        for option in options:
            metric, _, unit = option.rpartition("=")
            units[metric] = unit
        return replace(self, unit=units.pop("", None), units=units)


class Row(NamedTuple):
    """One number as its file gives it."""

    metric: str
    value: Any
    unit: str = ""  # empty: the metric's name or a hint must say
    better: str = ""  # "higher", "lower" or SHOWN; empty: the unit or a hint must say
    case: str = ""  # empty: it is named after the file
    time: Any = None
    hardware: str = ""
    revision: str = ""
    fault: str = ""  # why the tool itself says that this is no measurement
    former_case: str = ""  # the name under which release 0.1.0 stored such a row, if that was another
    settings: Mapping[str, Any] = _NOTHING  # all else that says what was measured; see `settings`
    context: Mapping[str, Any] = _NOTHING  # what may change along a history, such as a version


@dataclass(frozen=True)
class Readings:
    """All that one file holds.

    `table` has time (UTC), case, hardware, metric, value, unit, better and revision, in order of time. Rows that share
    a time and a series are repetitions. Every value is positive and finite.

    `rejected` has the case, metric, better and reason of each row that is no measurement. Its column `spoils` says
    whether the row casts doubt on the run that wrote it; a skipped benchmark or a count of zero does not.
    """

    format: str
    table: "pd.DataFrame"
    rejected: "pd.DataFrame"
    identities: list[Identity]  # one for each series, also of the rejected rows
    identity_of_row: "np.ndarray"  # for each row of `table`, its place in `identities`
    path: Path
    stem: str  # see `Source.stem`
    folder: str  # see `Source.folder`
    results: list[Result] = field(default_factory=list)  # the whole documents, where the file is our own
    dated: bool = True  # False: the time is only the file's own
    many_benchmarks: bool = False  # it is a suite or a sweep, so no one metric stands for its speed


class Reader(Protocol):
    """What a module of `readers` provides."""

    def recognises(self, source: Source) -> bool:
        """Say whether the file is in this format."""

    def rows(self, source: Source, hints: Hints) -> "Iterable[Row] | pd.DataFrame":
        """List the file's numbers. A frame has some of the columns of `Row`, with numbers as values and UTC times."""
