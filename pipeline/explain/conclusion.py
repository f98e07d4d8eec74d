"""Software or machine? The control run decides, in which the last good software takes turns with tonight's."""

import math
from typing import NamedTuple

from pipeline.explain.documents import Blame, ProbeOutcome
from pipeline.explain.effects import SPEED, effect_between, effect_in, has_timed_out
from pipeline.formatting import percent
from pipeline.results import Comparison, Result, State

UNRECORDED = "something that nightbench does not record, such as ignored data"
PARTLY_RECORDED = (
    "What was recorded of the software is cleared. But the good result comes from the first release, "
    "which recorded neither the case nor any file but its modules."
)

# The software is blamed if the control run shows this share of the regression, in logarithms. It need not show all,
# as the difference between two nights also holds the difference in the host's load.
_SOFTWARE_SHARE = 1 / 3
_HOST_LOOP_NOISE = 1.1  # A host loop that slowed by a smaller factor is not mentioned.


class Conclusion(NamedTuple):
    blame: Blame
    reason: str


def without_control(good: Result, bad: Result, metric: str) -> Conclusion:
    """Conclude where the recorded software is identical, so that there is nothing to take turns."""
    between_nights = effect_between(good, bad, metric)
    if between_nights and between_nights.ratio <= 1:
        reason = f"The software is the same, and {metric} is no worse than in the good result."
        return Conclusion(Blame.UNDECIDED, reason)
    reason = f"The software is the same, so it is the machine or {UNRECORDED}."
    return Conclusion(Blame.MACHINE, reason + _note_on_the_host(good, bad))


def from_control(good: Result, bad: Result, control: Comparison, metric: str, min_change: float) -> Conclusion:
    """Conclude from a control run, whose A is the good software and whose B is the new."""
    if has_timed_out(control) and metric in SPEED:
        return Conclusion(
            Blame.SOFTWARE, "The new software reaches the case's timeout, and the last good one does not."
        )
    for side, whose in ((control.a, "The last good"), (control.b, "The new")):
        if side.state not in (State.OK, State.MISSING):
            return Conclusion(Blame.UNDECIDED, f"{whose} software could not be rebuilt and run: {side.reason}")
    in_turns = effect_in(control, metric)
    if not in_turns:
        return Conclusion(Blame.UNDECIDED, f"The control run gave no answer on {metric}: {control.reason}.")

    between_nights = effect_between(good, bad, metric)
    regression = max(between_nights.ratio if between_nights else 1, 1 + min_change)
    seen = f"Taking turns on one machine, the new software {in_turns.describe(metric)} the last good software"
    # A night that took turns found its loss in this very A/B, whatever the host has done since the good night.
    is_the_nights_own = control.b.id == bad.id
    if in_turns.low > 1 and (is_the_nights_own or in_turns.ratio >= regression**_SOFTWARE_SHARE):
        return Conclusion(Blame.SOFTWARE, f"{seen}.")
    if in_turns.classify(regression) != ProbeOutcome.GOOD:
        return Conclusion(Blame.UNDECIDED, f"{seen}, which is within noise.")

    # The two are alike. It is the machine only if the good software is now nearer to the bad night than to its own.
    good_software_now = effect_between(good, control.a, metric)
    if not good_software_now or good_software_now.ratio < math.sqrt(regression):
        return Conclusion(Blame.UNDECIDED, f"{seen}, and the regression did not show again.")
    reason = f"The last good software was restored and has regressed too, so it is the machine or {UNRECORDED}."
    return Conclusion(Blame.MACHINE, reason + _note_on_the_host(good, bad))


def _note_on_the_host(good: Result, bad: Result) -> str:
    before, after = good.value("host_loop"), bad.value("host_loop")
    if not before or not after or after / before < _HOST_LOOP_NOISE:
        return ""
    return f" The host takes {percent(after / before - 1, signed=False)} longer over a fixed Python loop."
