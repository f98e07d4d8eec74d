"""The line that MiniCPM mixture-of-experts benchmarks print, among any other lines."""

import re
from collections.abc import Iterator

from pipeline.formats.model import Hints, Row
from pipeline.formats.source import Source

_LINE = re.compile(
    r"MiniCPM,(?P<scope>\w+),(?P<kernel>\w+),(?P<iterations>\d+),(?P<batch>\d+),(?P<tokens>\d+),(?P<hidden>\d+),"
    r"(?P<intermediate>\d+),(?P<experts>\d+),(?P<total_ms>[-+.\w]+),(?P<attention>\w+)".replace(",", r"\s*,\s*")
)


def recognises(source: Source) -> bool:
    return b"MiniCPM" in source.data and any(map(_LINE.search, source.lines))


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for line in filter(None, map(_LINE.search, source.lines)):
        fields = line.groupdict()
        total_ms = float(fields.pop("total_ms"))  # over all iterations
        iterations = int(fields.pop("iterations"))
        step_ms = total_ms / iterations if iterations else 0
        tokens = int(fields["batch"]) * int(fields["tokens"])
        shape = ",".join(f"{key}={value}" for key, value in fields.items())
        case = f"moe[{shape}]"
        yield Row("step_time", step_ms, "ms", case=case)
        yield Row("throughput", tokens * 1000 / step_ms if step_ms else 0, "items/s", case=case)
