"""Software or machine: what the control run says, in which the last good software took turns with tonight's."""

import math
from typing import Literal, NamedTuple

from pipeline.explain.effects import effect_between, effect_in
from pipeline.formatting import percent
from pipeline.results import Comparison, Result

UNRECORDED = "something that nightbench does not record, such as data or a file that is read"
_HOST_NOISE = 1.1


class Conclusion(NamedTuple):
    blame: Literal["software", "machine", "undecided"]
    reason: str


def without_control(good: Result, bad: Result, metric: str) -> Conclusion:
    """Where the recorded software is identical."""
    night = effect_between(good, bad, metric)
    if night and night.ratio <= 1:
        return Conclusion("undecided", f"The software is the same, and {metric} is no worse than in the good result.")
    return Conclusion("machine", f"The software is the same, so it is the machine or {UNRECORDED}.{_host(good, bad)}")


def from_control(good: Result, bad: Result, control: Comparison, metric: str, min_change: float) -> Conclusion:
    for side, whose in ((control.a, "The last good"), (control.b, "The new")):
        if side.state not in ("ok", "missing"):
            return Conclusion("undecided", f"{whose} software could not be rebuilt and run: {side.reason}")
    if not (turns := effect_in(control, metric)):
        return Conclusion("undecided", f"The control run gave no answer on {metric}: {control.reason}.")
    night = effect_between(good, bad, metric)
    whole = max(night.ratio if night else 1, 1 + min_change)
    seen = f"Taking turns on one machine, the new software {turns.words(metric)} the last good software"
    # A third is enough: the nights' own difference also holds the host's moods.
    if turns.low > 1 and turns.ratio >= whole ** (1 / 3):
        return Conclusion("software", f"{seen}.")
    if turns.against(whole) != "good":
        return Conclusion("undecided", f"{seen}, which is within noise.")
    old = effect_between(good, control.a, metric)
    if not old or old.ratio < math.sqrt(whole):
        return Conclusion("undecided", f"{seen}, and the regression did not show again.")
    reason = f"The last good software was restored and has regressed too, so it is the machine or {UNRECORDED}."
    return Conclusion("machine", reason + _host(good, bad))


def _host(good: Result, bad: Result) -> str:
    before, after = good.value("host_loop"), bad.value("host_loop")
    if not before or not after or after / before < _HOST_NOISE:
        return ""
    return f" The host takes {percent(after / before - 1, signed=False)} longer over a fixed Python loop."
