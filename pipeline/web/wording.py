"""Small pieces of text that several pages show. The templates have them as filters."""

import itertools
import json
import re
import textwrap
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup, escape

from pipeline import formatting
from pipeline.incidents import sentences
from pipeline.results import LOCAL, Params
from pipeline.store.pages.cases import Figure
from pipeline.store.pages.incidents import HeldSeries
from pipeline.store.pages.series import Series

_SPEED_METRICS = ("throughput", "step_time", "device_time")
_NO_HARDWARE = (None, "unknown")
_ROUNDS_TO_ZERO = 0.0005
_SPARKLINE_LEAST_SPAN = 0.1  # of the largest value, so that noise does not look like drama


def when(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def day(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d}"


def words(name: str) -> str:
    """A metric's or a state's name, as text."""
    return name.replace("_", " ")


def loss(share: float | None, metric: str = "throughput") -> str:
    """0.224 is "22.4% slower" for a measure of speed, and "22.4% worse" for any other."""
    if share is None:
        return ""
    if abs(share) < _ROUNDS_TO_ZERO:
        return "no change"
    worse, better = ("slower", "faster") if metric in _SPEED_METRICS else ("worse", "better")
    return f"{formatting.percent(abs(share), signed=False)} {worse if share > 0 else better}"


def change(reading: Figure | Series | HeldSeries) -> str:
    """How a reading has moved: "22.4% slower" for speed, and for any other metric "from 0.9 to 0.5"."""
    values = sentences.from_to(reading.metric, reading.change, reading.value, reading.unit or "")
    return values if values and reading.metric not in _SPEED_METRICS else loss(reading.loss, reading.metric)


def only_repeats(reason: str, figure: Figure) -> bool:
    """Whether a verdict's reason says no more than its row's change does."""
    as_clause = sentences.movement(figure.metric, figure.change, figure.value, figure.unit)
    return reason in (as_clause, loss(figure.loss, figure.metric))


def times(ratio: float) -> str:
    return f"{ratio:.3f}\N{MULTIPLICATION SIGN}"


def place(hardware: str | None, executor: str) -> str:
    """Where something ran: "NVIDIA H100 on cluster". The executor of a suite that names none is left out."""
    if hardware in _NO_HARDWARE:
        return "" if executor == LOCAL else executor
    return f"{hardware}" if executor == LOCAL else f"{hardware} on {executor}"


def settings(params: Params) -> list[str]:
    """Each as NAME=VALUE. A knob that was left as the code has it, whose value is None, is left out."""
    return [f"{name}={_value(value)}" for name, value in params.items() if value is not None]


def toml(params: Params) -> str:
    """Each on a line of its own, as a suite file has them."""
    return "\n".join(f"{name} = {json.dumps(value)}" for name, value in params.items() if value is not None)


def changed_params(before: Params, after: Params) -> str:
    """The differences as a clause: "batch_size changed from 16 to 32"."""
    clauses = []
    for name in sorted(before.keys() | after.keys()):
        if name not in before:
            clauses.append(f"{name} was set to {_value(after[name])}")
        elif name not in after:
            clauses.append(f"{name} is no longer set")
        elif before[name] != after[name]:
            clauses.append(f"{name} changed from {_value(before[name])} to {_value(after[name])}")
    return ", ".join(clauses)


def _value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def prose(text: str) -> Markup:
    """A message as HTML. It stays text, except that what stands in backticks is shown as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def instructions(text: str) -> list[tuple[bool, str]]:
    """Cut a text into its sentences and its indented lines, each with whether it is code."""
    parts = itertools.groupby(text.splitlines(), lambda line: line.startswith(" "))
    return [(is_code, textwrap.dedent("\n".join(lines))) for is_code, lines in parts]


def sparkline(newest_first: list[float]) -> list[str]:
    """Points in a box of 120 by 28, from right to left, each as "x,y"."""
    low, high = min(newest_first), max(newest_first)
    span = max(high - low, abs(high) * _SPARKLINE_LEAST_SPAN) or 1
    middle = (low + high) / 2
    return [f"{118 - 4 * age},{14 - 24 * (value - middle) / span:.1f}" for age, value in enumerate(newest_first)]


_NUMBERS: list[Callable[..., Any]] = [formatting.quantity, formatting.percent, formatting.count, loss, change, times]
_NAMES: list[Callable[..., Any]] = [when, day, words, place, settings, toml, changed_params]
_OTHERS: list[Callable[..., Any]] = [only_repeats, prose, instructions, sparkline]
FILTERS = {function.__name__: function for function in _NUMBERS + _NAMES + _OTHERS}
