"""github-action-benchmark: a list of custom results, or the history that it keeps in `data.js`."""

import re
from collections.abc import Iterator
from typing import Any

from pipeline.formats.model import Hints, Row
from pipeline.formats.source import Source

# The other tools mix times and rates, so their units must say.
_DIRECTION_OF_TOOL = {
    "customBiggerIsBetter": "higher",
    "benchmarkjs": "higher",
    "pytest": "higher",
    "customSmallerIsBetter": "lower",
}
# Google Benchmark's thread count and Go's processor count stand in the free text of `extra`.
_PARALLELISM = re.compile(r"threads: (\d+)|(\d+) procs")


def recognises(source: Source) -> bool:
    is_list = bool(source.documents) and isinstance(source.documents[0], list)
    return source.holds("entries") or (is_list and source.holds("name", "value"))


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for document in source.documents:
        if isinstance(document, list):
            yield from map(_row, document)
        else:
            yield from _history(document["entries"])


def _history(suites: dict[str, list[dict[str, Any]]]) -> Iterator[Row]:
    for suite, runs in suites.items():
        for run in runs:
            for bench in run["benches"]:
                row = _row(bench)
                yield row._replace(
                    case=f"{suite}/{row.case}" if len(suites) > 1 else row.case,
                    better=_DIRECTION_OF_TOOL.get(run.get("tool", ""), ""),
                    time=run["date"],
                    revision=run.get("commit", {}).get("id", ""),
                    settings={"suite": suite},
                )


def _row(bench: dict[str, Any]) -> Row:
    parallelism = _PARALLELISM.search(str(bench.get("extra", "")))
    context = {"threads": parallelism[1] or parallelism[2]} if parallelism else {}
    return Row("value", bench["value"], bench.get("unit", ""), case=bench["name"], context=context)
