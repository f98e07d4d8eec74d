"""An A/B as people write and read it: the words that name a side, and the outcome as Markdown."""

import json
import re

from pipeline.errors import InputError, nearest
from pipeline.formatting import percent, quantity
from pipeline.launchers.side import Side
from pipeline.masking import mask_text
from pipeline.results import Comparison, Params, Result
from pipeline.suite import Case, Suite

SHOWN = ("step_time", "throughput", "device_time", "peak_memory", "setup_time")
_HEADLINES = {"slower": "B is slower", "faster": "B is faster", "same": "B is as fast as A", "undecided": "undecided"}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def read_side(suite: Suite, case: Case, words: list[str]) -> Side:
    """The side that words such as "revision=main" and "batch_size=8" make of a case."""
    changes: Params = {}
    revision = None
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or not name:
            raise InputError(f"{word!r} is not a side; write environment=NAME, revision=REF or PARAM=VALUE")
        if name == "revision":
            revision = value
        elif name == "environment":
            if value not in suite.environments:
                raise InputError(f"environment {value!r} is unknown; {nearest(value, list(suite.environments))}")
            case = case.but(environment=suite.environments[value])
        else:
            changes[name] = _read_value(value, case.params.get(name))
    side = Side(case, changes, revision=revision)
    # At another revision a function may have other parameters, and only its launch can tell.
    if changes and not (revision and case.target.has_revisions):
        try:
            case.target.check_params(side.params)
        except ValueError as error:
            raise InputError(mask_text(str(error))) from None
    return side


def _read_value(text: str, declared: object) -> object:
    """Read it as JSON where it is that, unless the suite has text there. As text, "False" would be true."""
    try:
        value = json.loads(_PYTHON_WORDS.get(text, text))
    except ValueError:
        return text
    return text if isinstance(declared, str) and not isinstance(value, str) else value


def format_metric(result: Result, metric: str) -> str:
    """The metric's value with its unit, or nothing where the result lacks it."""
    return quantity(result.value(metric), result.metrics[metric].unit) if metric in result.metrics else ""


def describe_ratio(ratio: float) -> str:
    """A ratio of step times in words: 0.991 is "0.9% faster"."""
    return f"{percent(abs(ratio - 1), signed=False)} {'faster' if ratio < 1 else 'slower'}"


def markdown(found: Comparison, a: list[str], b: list[str]) -> str:
    """The outcome, for a pull request. `a` and `b` are the words of the sides."""
    lines = [f"**{_escape(found.a.case)}: {_HEADLINES[found.verdict]}.**"]
    if not found.ratio:
        return "\n".join([*lines, _escape(found.reason)])
    if found.low and found.high:
        interval = f"{percent(found.low - 1)} to {percent(found.high - 1)}"
        lines.append(f"B's mean step is {percent(found.ratio - 1)} against A's (95% interval {interval}).")
    lines.append(f"{_escape(found.reason)}; {quantity(found.gpu_seconds, 's')} on {_escape(found.a.hardware.model)}.")
    lines += ["", f"| | A: {_label(a)} | B: {_label(b)} | Change |", "|---|--:|--:|--:|"]
    for metric in SHOWN:
        before, after = found.a.value(metric), found.b.value(metric)
        if before and after:
            values = [format_metric(result, metric) for result in (found.a, found.b)]
            cells = [metric.replace("_", " "), *values, percent(after / before - 1)]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _label(words: list[str]) -> str:
    return _escape(mask_text(" ".join(words))) if words else "as it is"


def _escape(text: str) -> str:
    """Users' text as one line that Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>|~@#&])", r"\\\1", " ".join(text.split()))
