"""`compare` as a check: many cases within one budget, each of which fails on speed, memory, limits or outputs."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path

from pipeline import snapshots
from pipeline.errors import FINE, NO_ANSWER, REGRESSED, InputError, SetupError
from pipeline.formatting import percent, quantity
from pipeline.launchers.side import Side
from pipeline.restoring import cases, versions
from pipeline.results import SPEED, Answer, Comparison, Failure, OutputsChange, Result, State
from pipeline.results.metrics import OCCASIONAL_METRICS
from pipeline.suite import Suite

log = logging.getLogger(__name__)

_ROUNDS = 2  # one for every case, and one more for those that stayed undecided
_MEMORY = "peak_memory"
# The verdict on speed speaks for these.
SPEED_METRICS = (SPEED, "step_time", "step_time_mean", "device_time")
_OUTPUTS_CHANGES = {
    OutputsChange.CHANGED: "its outputs differ from A's",
    OutputsChange.RANDOM: "its outputs vary from launch to launch, and A's do not",
    OutputsChange.VANISHED: "it has no outputs, and A has",
}


class Status(StrEnum):
    """Worst first."""

    FAILED = auto()
    UNDECIDED = auto()
    PASSED = auto()
    SKIPPED = auto()  # only one side has the case, or this machine cannot run it


@dataclass(frozen=True)
class CaseCheck:
    """What the check says of one case."""

    case: str
    status: Status
    comparison: Comparison | None = None
    failures: list[str] = field(default_factory=list)  # clauses about B, apart from its speed
    notes: list[str] = field(default_factory=list)  # sentences
    muted: bool = False

    @property
    def rank(self) -> tuple[int, float]:
        """Sorts the worst first: by status, and then by the loss of speed."""
        return list(Status).index(self.status), -((self.comparison and self.comparison.ratio) or 1)


def check_all(
    suite: Suite,
    pairs: Sequence[tuple[Side, Side]],
    compare: Callable[..., Comparison],
    budget: float,
    threshold: float | None = None,
) -> list[CaseCheck]:
    """Compare each pair of sides with `measure.compare` or its like, and return the checks, worst first.

    Each case may take an equal share of the budget that is left. What the quick ones leave goes to the unsettled.
    """
    suite_at = functools.cache(_suite_at)
    checks: dict[int, CaseCheck] = {}
    for index, sides in enumerate(pairs):
        for side in sides:
            if side.revision and _lacks_case(side, earlier := suite_at(suite.path, side.revision)):
                notes = [f"Revision {side.revision} has no such case.", *_notes_on_renaming(earlier, suite)]
                checks[index] = CaseCheck(side.case.name, Status.SKIPPED, notes=notes)

    left = budget
    spent: dict[int, float] = {}
    waiting = sorted(set(range(len(pairs))) - checks.keys(), key=lambda index: (-pairs[index][1].case.priority, index))
    for _ in range(_ROUNDS):
        for position, index in enumerate(waiting):
            share = max(left, 0) / (len(waiting) - position)
            if index in spent and share <= spent[index]:
                continue  # It starts anew, so it would get no further than before.
            a, b = pairs[index]
            place = f"{position + 1} of {len(waiting)}"
            log.info("%s (%s): comparing, within %s", b.case.name, place, quantity(share, "s"))
            found = compare(a, b, budget=share, threshold=threshold or b.case.min_change)
            spent[index] = found.gpu_seconds / max(b.case.gpus, 1)
            left -= spent[index]
            checks[index] = judge(found, a, b, muted=b.case.muted(suite.today()))
        waiting = [index for index in waiting if _needs_more_time(checks[index])]
    return sorted(checks.values(), key=lambda check: check.rank)


def _suite_at(path: Path | None, ref: str) -> Suite | None:
    """None where the revision gives no suite. If that is a fault, the comparison says so."""
    try:
        return cases.suite_at(snapshots.at_revision(path.parent, ref), path) if path else None
    except (SetupError, InputError):
        return None


def _lacks_case(side: Side, suite: Suite | None) -> bool:
    if not suite or cases.same_case_in(suite, side.case):
        return False
    return not versions.is_of_the_source(side.case, side.revision or "", False, versions.todays_workspace(side.case))


def _notes_on_renaming(earlier: Suite | None, today: Suite) -> list[str]:
    """Name the cases that only the earlier suite has, since a case that it lacks may be one of them."""
    known = {name for case in today.cases for name in (case.name, *case.previous_names)}
    left = sorted({case.name for case in earlier.cases} - known) if earlier else []
    if not left:
        return []
    return [
        f"It has {', '.join(left)}, which the suite no longer has. "
        "If this case was renamed, put its old name in `previous_names` to compare the two."
    ]


def _needs_more_time(check: CaseCheck) -> bool:
    found = check.comparison
    is_faultless = found is not None and {found.a.state, found.b.state} <= {State.OK, State.MISSING}
    return check.status is Status.UNDECIDED and is_faultless


def judge(found: Comparison, a: Side, b: Side, muted: bool = False) -> CaseCheck:
    """Hold a comparison to all that fails a check."""
    name = b.case.name
    if found.b.state is State.UNSUPPORTED or (found.a.state is State.UNSUPPORTED and not found.b.launches):
        return CaseCheck(name, Status.SKIPPED, found)

    # Other parameters are meant to give other numbers, so then only speed, memory and limits count.
    does_the_same_work = a.tuned == b.tuned and _recorded_params(found.a) == _recorded_params(found.b)
    judged = {
        metric: change
        for metric, change in found.changes.items()
        if metric not in SPEED_METRICS and (does_the_same_work or metric == _MEMORY)
    }
    failures = [_worse(found, metric) for metric, change in judged.items() if change.answer is Answer.SLOWER]
    failures += _breached_limits(found.b, b)
    if does_the_same_work and found.outputs in _OUTPUTS_CHANGES:
        failures.append(_OUTPUTS_CHANGES[found.outputs])
    if does_the_same_work and (stopped := _lacking(found.b, _judged_metrics(found.a))):
        failures.append(f"it no longer reports {', '.join(stopped)}")
    if found.b.failure is Failure.TIMED_OUT and found.a.state in (State.OK, State.MISSING):
        failures.append("it reaches the case's timeout")

    unsettled = [metric for metric, change in judged.items() if change.is_suspicious]
    notes = [f"B's {metric} may be worse; that was not settled." for metric in unsettled]
    unchecked = _lacking(found.b, b.case.limits)
    notes += [f"B does not report {metric}, so its limit could not be checked." for metric in unchecked]
    notes += [
        f"With B's parameters, {_worse(found, metric)}. That does not count."
        for metric, change in found.changes.items()
        if change.answer is Answer.SLOWER and metric not in (*judged, *SPEED_METRICS)
    ]
    if not does_the_same_work and found.outputs is not OutputsChange.SAME and found.a.fingerprint:
        notes.append("The sides have different parameters, so their outputs are not compared.")
    notes += _notes_on_files(found, a)
    if failures or found.verdict == "slower":
        status = Status.FAILED
    else:
        status = Status.UNDECIDED if unsettled or unchecked or found.verdict == "undecided" else Status.PASSED
    return CaseCheck(name, status, found, failures, notes, muted)


def _judged_metrics(result: Result) -> list[str]:
    return [name for name, metric in result.metrics.items() if metric.better]


def _lacking(result: Result, metrics: Iterable[str]) -> list[str]:
    """Return those of the metrics that a sound result should have, and does not."""
    if result.state is not State.OK:
        return []
    return [name for name in metrics if name not in OCCASIONAL_METRICS and result.value(name) is None]


def _recorded_params(result: Result) -> object:
    return result.software.definition and result.software.definition.params


def _worse(found: Comparison, metric: str) -> str:
    before, after = (quantity(side.value(metric), side.metrics[metric].unit) for side in (found.a, found.b))
    change = percent(change_of(found, metric))
    return f"its {metric.replace('_', ' ')} went from {before} to {after}" + (f" ({change})" if change else "")


def change_of(found: Comparison, metric: str) -> float | None:
    """B's value against A's, as a signed share."""
    before, after = found.a.value(metric), found.b.value(metric)
    return after / before - 1 if before and after is not None else None


def _breached_limits(result: Result, side: Side) -> list[str]:
    breaches = []
    for metric, limit in side.case.limits.items() if result.state is State.OK else ():
        if (value := result.value(metric)) is None:
            continue
        unit = result.metrics[metric].unit
        reading = f"its {metric.replace('_', ' ')} of {quantity(value, unit)}"
        if limit.max is not None and value > limit.max:
            breaches.append(f"{reading} is over the limit of {quantity(limit.max, unit)}")
        if limit.min is not None and value < limit.min:
            breaches.append(f"{reading} is under the limit of {quantity(limit.min, unit)}")
    return breaches


def _notes_on_files(found: Comparison, a: Side) -> list[str]:
    """Say where side A, a revision, shared something with what is checked out."""
    old, new = found.a.software, found.b.software
    if not a.revision or not old.files or not new.files:
        return []
    notes = []
    if old.reads and (untracked := sorted(set(old.files.uncommitted).intersection(old.reads.files))):
        notes.append(f"Side A read files as they are today, since they are not committed: {', '.join(untracked)}.")
    if old.files.tree != new.files.tree and old.packages == new.packages and not a.case.environment.requirements:
        try:
            changed = [file.path for file in snapshots.diff(old.files, new.files)]
        except SetupError:
            changed = []
        if pins := [path for path in changed if Path(path).match("requirements*.txt") or path.endswith(".lock")]:
            notes.append(f"{pins[0]} differs, but both sides ran the same packages: the environment does not name it.")
    return notes


def exit_status(checks: Sequence[CaseCheck]) -> int:
    """A muted case cannot fail a check of several. Nothing passes where nothing was compared."""
    counted = [check for check in checks if not check.muted] or checks
    statuses = {check.status for check in counted}
    if Status.FAILED in statuses:
        return REGRESSED
    return NO_ANSWER if Status.UNDECIDED in statuses or Status.PASSED not in statuses else FINE
