"""Any log, read by a regular expression in which each named group is a metric."""

import re
from collections.abc import Iterator

from pipeline.errors import InputError
from pipeline.formats.model import Hints, Row, Source

_LABELS = ("case", "time", "hardware")


def recognises(source: Source) -> bool:
    return False


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    """A group `NAME_unit` holds the unit of `NAME`, and `failed` counts failures. Several matches are repetitions."""
    try:
        pattern = re.compile(hints.pattern or "", re.MULTILINE)
    except re.error as error:
        raise InputError(f"the pattern is not a regular expression: {error}") from None
    metrics = [name for name in pattern.groupindex if name not in (*_LABELS, "failed") and not name.endswith("_unit")]
    if not metrics:
        raise InputError(r"the pattern must name its numbers, as in 'Latency: (?P<latency_ms>\S+) ms'")
    if not (matches := list(pattern.finditer("\n".join(source.lines)))):
        raise InputError(f"no line matches the pattern {pattern.pattern}")
    failed = any(float(match.groupdict().get("failed") or 0) for match in matches)
    for match in matches:
        found = {name: text for name, text in match.groupdict().items() if text is not None}
        labels = {name: found[name] for name in _LABELS if name in found}
        labels["fault"] = "some of its requests failed" if failed else ""
        yield from (
            Row(name, found[name], found.get(f"{name}_unit", ""), **labels) for name in metrics if name in found
        )
