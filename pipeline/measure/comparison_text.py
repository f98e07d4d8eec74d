"""An A/B as people write and read it: the words that name a side, and the outcome as Markdown."""

import json
import re

from pipeline.errors import InputError, nearest
from pipeline.formatting import percent, quantity
from pipeline.launchers.side import Side
from pipeline.results import Comparison, Result
from pipeline.suite import Case, Suite
from pipeline.workloads.catalog import BUILTINS

SHOWN = ("step_time", "throughput", "device_time", "peak_memory", "setup_time")


def read_side(suite: Suite, case: Case, words: list[str]) -> Side:
    changes, revision = {}, None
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
            changes[name] = _value(value, case.params.get(name))
    if case.builtin:
        try:
            BUILTINS[case.workload or ""].resolve(case.params | changes)
        except ValueError as error:
            raise InputError(str(error)) from None
    return Side(case, changes, revision=revision)


def _value(text: str, declared: object) -> object:
    """As JSON where it reads as such. "False" must not arrive as text, which is true."""
    try:
        value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text
    return text if isinstance(declared, str) and not isinstance(value, str) else value


def spell(result: Result, metric: str) -> str:
    return quantity(result.value(metric), result.metrics[metric].unit) if metric in result.metrics else ""


def markdown(found: Comparison, a: list[str], b: list[str]) -> str:
    """For a pull request. `a` and `b` are the words of the sides."""
    labels = [" ".join(words or ["as it is"]) for words in (a, b)]

    def text(words: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|~@#&])", r"\\\1", " ".join(words.split()))

    said = {"same": "B is as fast as A", "undecided": "undecided"}.get(found.verdict, f"B is {found.verdict}")
    lines = [f"**{text(found.a.case)}: {said}.**"]
    if found.ratio and found.low and found.high:
        interval = f"{percent(found.low - 1)} to {percent(found.high - 1)}"
        lines.append(f"B's mean step is {percent(found.ratio - 1)} against A's (95% interval {interval}).")
    lines += [f"{text(found.reason)}; {quantity(found.gpu_seconds, 's')} on {text(found.a.hardware.model)}.", ""]
    lines += [f"| | A: {text(labels[0])} | B: {text(labels[1])} | Change |", "|---|--:|--:|--:|"]
    for name in SHOWN:
        before, after = found.a.value(name), found.b.value(name)
        if before and after:
            cells = [name.replace("_", " "), spell(found.a, name), spell(found.b, name), percent(after / before - 1)]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines if found.ratio else [lines[0], text(found.reason)])
