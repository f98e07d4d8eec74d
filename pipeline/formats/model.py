"""What goes into a reader, and what comes out."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol, Self, cast

from pipeline.errors import InputError
from pipeline.results import Result

if TYPE_CHECKING:
    import pandas as pd

MOST_BYTES = 256 * 2**20

# A code fence, comments, or the assignment that opens a `data.js`.
_BEFORE_JSON = re.compile(r"(\s*+(```|//|#).*+)*+\s*+(window\.\w+\s*=\s*)?(?=\{\s*[\"}]|\[\s*[{\]])")

# The module that reads each format, in the order in which they are asked whether a file is theirs.
FORMATS = {
    "nightbench": "own",
    "pytest-benchmark": "pytest_benchmark",
    "google-benchmark": "google_benchmark",
    "github-action-benchmark": "github_action",
    "vllm": "vllm",
    "dllogger": "dllogger",
    "moe": "moe",
    "csv": "table",
    "pattern": "pattern",
}
SUITES = ("pytest-benchmark", "google-benchmark", "github-action-benchmark")  # files of many named benchmarks


@dataclass(frozen=True)
class Hints:
    """What a file leaves unsaid."""

    format: str | None = None
    case: str | None = None
    hardware: str | None = None
    time: datetime | str | None = None
    unit: str | None = None  # of every metric that has none
    units: dict[str, str] = field(default_factory=dict)  # by metric; a unit may end in ":higher", ":lower" or ":shown"
    higher_is_better: bool | None = None  # of every metric that is neither a time nor a rate
    pattern: str | None = None

    def unit_of(self, metric: str) -> str | None:
        return next((unit for name, unit in self.units.items() if name.lower() == metric.lower()), None)

    def with_units(self, options: list[str]) -> Self:
        """Each is "UNIT" or "METRIC=UNIT"."""
        units = {metric: unit for metric, _, unit in (option.rpartition("=") for option in options)}
        return replace(self, unit=units.pop("", None), units=units)


@dataclass(frozen=True)
class Readings:
    """`table` has time (UTC), case, hardware, metric, value, unit, better and revision, in order of time.

    Rows that share a time and a series are repetitions. Every value is positive and finite.
    """

    format: str
    table: "pd.DataFrame"
    rejected: "pd.DataFrame"  # case, metric, better and reason of each row that is no measurement
    results: list[Result] = field(default_factory=list)  # the whole documents, where the file is our own
    dated: bool = True  # False: the time is only the file's own


class Row(NamedTuple):
    """One number as its file gives it."""

    metric: str
    value: Any
    unit: str = ""  # empty: the metric's name or a hint must say
    better: str = ""  # "higher", "lower" or "shown"; empty: the unit or a hint must say
    case: str = ""
    time: Any = None
    hardware: str = ""
    revision: str = ""
    fault: str = ""  # why the tool itself says that this is no measurement


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@dataclass(frozen=True)
class Source:
    name: str
    data: bytes
    modified: datetime

    @classmethod
    def open(cls, path: Path) -> Self:
        with opened(path) as file:
            status = path.stat()
            if status.st_size > MOST_BYTES or len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise InputError(f"{path}: a file may hold {MOST_BYTES // 2**20} MiB at most; split it")
        return cls(str(path), data, datetime.fromtimestamp(status.st_mtime, UTC))

    @cached_property
    def head(self) -> str:
        return self.data[: 2**16].decode("utf-8-sig", "replace")

    @cached_property
    def lines(self) -> list[str]:
        """As a log, which may hold anything: stray bytes and colours are not a reason to refuse it."""
        return re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", self.data.decode("utf-8-sig", "replace")).splitlines()

    @cached_property
    def documents(self) -> list[Any]:
        """As JSON: one value, or one after another."""
        if not (opening := _BEFORE_JSON.match(self.head)):
            return []
        text, decoder, gap = self.data.decode("utf-8-sig"), json.JSONDecoder(), re.compile(r"[^\s;`]")
        found, position = [], opening.end()
        while start := gap.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            found.append(document)
        return found

    def holds(self, *keys: str) -> bool:
        """Whether it is JSON whose first object has these keys."""
        return any(isinstance(first, dict) and first.keys() >= set(keys) for first in self.documents[:1])


class Reader(Protocol):
    def recognises(self, source: Source) -> bool: ...

    def rows(self, source: Source, hints: Hints) -> "Iterable[Row] | pd.DataFrame":
        """A frame has the columns of `Row`, or some of them, with numbers as values and times in UTC."""
