"""The outcome of `compare`, as Markdown for a pull request."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from pipeline.formatting import count, percent, quantity
from pipeline.masking import mask_text
from pipeline.measure.pull_request import SPEED_METRICS, CaseCheck, Status, change_of
from pipeline.results import Comparison, Result

_ALWAYS_SHOWN = ("device_time", "peak_memory", "setup_time")
_HEADLINES = {"slower": "B is slower", "faster": "B is faster", "same": "B is as fast as A", "undecided": "undecided"}
_WHOLE_HASH = re.compile(r"(revision=[0-9a-f]{10})[0-9a-f]{30}\b")
_MOST_SECTIONS = 30  # GitHub refuses a comment of more than 65,536 characters
_SAME_ITEMS = 0.05  # items are worked out from a throughput and a step, which a command may have rounded


def report(checks: Sequence[CaseCheck], a: list[str], b: list[str]) -> str:
    """One case in full, or a table of several and then those that did not pass. `a` and `b` name the sides."""
    if len(checks) == 1:
        return _section(checks[0], a, b)
    tally = Counter(check.status for check in checks)
    outcome = ", ".join(f"{tally[status]} {status}" for status in Status if tally[status])
    lines = [f"**{count(len(checks), 'case')}: {outcome}.** A is {_label(a)}, and B is {_label(b)}.", ""]
    lines += ["| Case | Result | B's time | Why |", "|---|---|--:|---|"]
    lines += [_row(check) for check in checks]
    detailed = [check for check in checks if check.status in (Status.FAILED, Status.UNDECIDED)]
    return "\n\n".join(["\n".join(lines), *(_section(check, a, b) for check in detailed[:_MOST_SECTIONS])])


def _row(check: CaseCheck) -> str:
    found = check.comparison
    change = percent(found.ratio - 1) if found and found.ratio else ""
    why = " ".join([f"{_headline(check)}.", *check.notes]) if found else " ".join(check.notes)
    if found and check.status is Status.SKIPPED:
        why = found.reason
    result = f"{check.status} (muted)" if check.muted else check.status
    return f"| {_escape(check.case)} | {result} | {change} | {_escape(why)} |"


def _headline(check: CaseCheck) -> str:
    found = check.comparison
    if not found or check.status is Status.SKIPPED:
        return "skipped"
    speed = _HEADLINES[found.verdict]
    if found.verdict == "same" and found.low and found.low > 1:
        speed = "B's loss of speed is too small to count"
    if not check.failures:
        return speed if check.status is not Status.UNDECIDED or found.verdict == "undecided" else "undecided"
    failures = "; ".join(check.failures)
    if found.verdict == "undecided":
        return f"B fails, as {failures}"
    return f"{speed}, {'and' if found.verdict == 'slower' else 'but'} {failures}"


def _section(check: CaseCheck, a: list[str], b: list[str]) -> str:
    lines = [f"**{_escape(check.case)}: {_escape(_headline(check))}.**"]
    found, notes = check.comparison, [_escape(note) for note in check.notes]
    if not found or not found.ratio:
        return "\n".join([*lines, *([_escape(found.reason)] if found else []), *notes])

    name, before = _time_of_a(found)
    if found.low and found.high:
        interval = f"{percent(found.low - 1)} to {percent(found.high - 1)}"
        lines.append(f"B's {name} is {percent(found.ratio - 1)} against A's (95% interval {interval}).")
    cost = f"{quantity(found.gpu_seconds, 's')} on {_escape(found.a.hardware.model)}"
    lines += [f"{_escape(found.reason)}; {cost}.", *notes]
    lines += ["", f"| | A: {_label(a)} | B: {_label(b)} | Change |", "|---|--:|--:|--:|"]
    # B's time is A's times the paired ratio. A ratio of two medians would be noisier, and could have the other sign.
    rows = [[name, quantity(before, "s"), quantity(before and before * found.ratio, "s"), percent(found.ratio - 1)]]
    own = [metric for metric in found.changes if metric not in SPEED_METRICS]
    for metric in dict.fromkeys([*_ALWAYS_SHOWN, *own]):
        if found.a.value(metric) and found.b.value(metric) is not None:
            values = [quantity(side.value(metric), side.metrics[metric].unit) for side in (found.a, found.b)]
            rows.append([metric.replace("_", " "), *values, percent(change_of(found, metric))])
    return "\n".join(lines + [f"| {' | '.join(map(_escape, cells))} |" for cells in rows])


def _time_of_a(found: Comparison) -> tuple[str, float | None]:
    """What the paired ratio is a ratio of, and A's value of it."""
    items_a, items_b = _items(found.a), _items(found.b)
    is_per_item = found.a.tuned == found.b.tuned and not math.isclose(items_a, items_b, rel_tol=_SAME_ITEMS)
    if is_per_item and found.a.mean_step:
        return "time per item", found.a.mean_step / items_a
    return "mean step", found.a.mean_step


def _items(result: Result) -> float:
    return (result.value("throughput") or 0) * (result.mean_step or 0) or 1


def _label(words: list[str]) -> str:
    """A side's words, with whole commit hashes cut short."""
    return _escape(_WHOLE_HASH.sub(r"\1", " ".join(words))) if words else "checked out"


def _escape(text: str) -> str:
    """Users' text as one line that Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>|~@#&])", r"\\\1", " ".join(mask_text(text).split()))
