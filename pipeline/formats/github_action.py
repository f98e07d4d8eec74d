"""github-action-benchmark: a list of custom results, or the history that it keeps in `data.js`."""

from collections.abc import Iterator
from typing import Any

from pipeline.formats.model import Hints, Row, Source

_BIGGER_IS_BETTER = ("customBiggerIsBetter", "benchmarkjs", "pytest")


def recognises(source: Source) -> bool:
    listed = [first for document in source.documents[:1] if isinstance(document, list) for first in document[:1]]
    return source.holds("entries") or any(
        isinstance(first, dict) and {"name", "unit"} & first.keys() for first in listed
    )


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for document in source.documents:
        if isinstance(document, list):
            yield from map(_row, document)
            continue
        suites = document["entries"]
        for suite, runs in suites.items():
            for run in runs:
                for bench in run["benches"]:
                    yield _row(bench)._replace(
                        case=f"{suite}/{bench['name']}" if len(suites) > 1 else bench["name"],
                        better=_direction(run.get("tool", "")),
                        time=run["date"],
                        revision=run.get("commit", {}).get("id", ""),
                    )


def _row(bench: dict[str, Any]) -> Row:
    return Row("value", bench["value"], bench.get("unit", ""), case=bench["name"])


def _direction(tool: str) -> str:
    """Other tools mix times and rates, so their units must say."""
    return "higher" if tool in _BIGGER_IS_BETTER else "lower" if tool == "customSmallerIsBetter" else ""
