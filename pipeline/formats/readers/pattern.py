"""Any log, read by a regular expression in which each named group is a metric or a setting."""

import re
from collections.abc import Iterator

from pipeline.errors import InputError
from pipeline.formats import cells, vocabulary
from pipeline.formats.model import SHOWN, Hints, Row
from pipeline.formats.refusals import NeedsOption, Option, Remedy
from pipeline.formats.settings import SWEEP_RATIO
from pipeline.formats.source import Source
from pipeline.formats.units import unit_in_name

_RESERVED_GROUPS = ("case", "time", "hardware", "failed")


def recognises(source: Source) -> bool:
    return False


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    """A group `NAME_unit` holds the unit of `NAME`, and `failed` counts failures. Several matches are repetitions."""
    pattern = _compiled(hints.pattern or "")
    groups = [name for name in pattern.groupindex if name not in _RESERVED_GROUPS and not name.endswith("_unit")]
    if not groups:
        raise InputError(r"the pattern must name its numbers, as in 'Latency: (?P<latency_ms>\S+) ms'")
    matches = [match.groupdict() for match in pattern.finditer("\n".join(source.lines))]
    if not matches:
        raise InputError(f"no line matches the pattern {pattern.pattern}")

    groups = [name for name in groups if not hints.says_ignored(name)]
    setting_groups = [name for name in groups if len(groups) > 1 and _is_setting(name, matches, hints)]
    for name in groups:
        if name not in setting_groups and _may_be_a_setting(name, matches, hints):
            raise NeedsOption(
                f"the group {name!r} may be a setting or a measurement",
                Remedy("if it tells benchmarks apart", [Option("setting", name)]),
                Remedy("if it was measured", [Option("value", name)]),
            )
    any_failed = any(float(match.get("failed") or 0) for match in matches)
    # A setting may stand on a line of its own, above the lines that it holds for.
    settings: dict[str, str] = {}
    for match in matches:
        settings = settings | {name: match[name] for name in setting_groups if match[name] is not None}
        for name in groups:
            if name not in setting_groups and match[name] is not None:
                yield Row(
                    name,
                    match[name],
                    match.get(f"{name}_unit") or "",
                    case=match.get("case") or "",
                    time=match.get("time"),
                    hardware=match.get("hardware") or "",
                    fault="some of its requests failed" if any_failed else "",
                    settings=settings,
                )


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise InputError(f"the pattern is not a regular expression: {error}") from None


def _is_setting(group: str, matches: list[dict[str, str]], hints: Hints) -> bool:
    """A group is a setting if the user says so, if its name does, or if it only ever holds text."""
    if hints.says_setting(group):
        return True
    has_unit = bool(unit_in_name(group).unit) or f"{group}_unit" in matches[0]
    if hints.says_value(group) or has_unit or vocabulary.is_measurement(group):
        return False
    texts = {match[group] for match in matches if match[group] is not None}
    return vocabulary.is_setting(group) or not any(cells.is_number(text) or cells.is_blank(text) for text in texts)


def _may_be_a_setting(group: str, matches: list[dict[str, str]], hints: Hints) -> bool:
    """Say whether a group that is only to be shown looks like the steps of a sweep, which must not be merged."""
    is_explained = vocabulary.is_counter(group) or vocabulary.is_outcome(group) or vocabulary.is_measurement(group)
    if hints.unit_of(group) != SHOWN or hints.says_value(group) or is_explained:
        return False
    texts = {match[group] for match in matches if match[group] is not None}
    if len(texts) < 2 or not all(map(str.isdecimal, texts)):
        return False
    return max(map(int, texts)) >= SWEEP_RATIO * min(map(int, texts))
