"""What people are told about a verdict or an incident. The terminal, the pages and the messages share these words."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pipeline import page_names
from pipeline.explain import Explanation
from pipeline.formatting import count, percent, quantity
from pipeline.results import LOCAL, OUTPUTS, SPEED, Direction, Growth, Repeatability
from pipeline.results.paired import WIDEST_MARGIN
from pipeline.states import IncidentState, MessageKind
from pipeline.store.host_notices import HostNight, HostNotice
from pipeline.store.incidents import Incident, Member
from pipeline.store.messages import Message
from pipeline.store.standing import MetricChange, StoredNight
from pipeline.tune import Tuning

OF_SPEED = ("step_time", SPEED)
MOST_LINES = 20  # of a list in a message
MOST_NAMES = 3  # of a list in a verdict
GREATEST_LOSS = math.expm1(WIDEST_MARGIN)  # stands for a change from or to zero, which has no ratio
LEAST_SHOWN = 0.001  # shares have one decimal, and a bound of "0.0%" would claim too much
LEARNING = "too few nights so far to see a small change"
OF_OUTPUTS = {
    Repeatability.REPEATABLE: "changed",
    Repeatability.UNKNOWN: "changed",
    Repeatability.RANDOM: "no longer repeat from launch to launch",
    Repeatability.NO_OUTPUTS: "are gone",
}
_ENDINGS = {
    IncidentState.RECOVERED: ("recovered", "It is back to its reference."),
    IncidentState.WITHDRAWN: ("was withdrawn", "No night that still counts shows it."),
    IncidentState.ENDED: ("ended", "What it was about has left the suite, and did not recover."),
}
_BY_RECOVERY = {
    "recovered": "tuning recovered the loss ({gain} throughput)",
    "partly_recovered": "tuning gains {gain} throughput, which is more than that setting gained before the loss",
    "always_faster": "tuning gains {gain}, but that setting was always faster",
}


class NextStep(NamedTuple):
    label: str
    command: str

    def __str__(self) -> str:
        return f"{self.label}: {self.command}"


def as_loss(change: float | None, better: Direction | None) -> float | None:
    """A signed change of value as the one number that people see: half the throughput is 100% slower."""
    if change is None:
        return None
    if better != "higher":
        return min(max(change, -1), GREATEST_LOSS)
    return GREATEST_LOSS if change <= -1 else min(1 / (1 + change) - 1, GREATEST_LOSS)


def loss(member: Member) -> float | None:
    """How much more the series costs now."""
    return None if member.breach else as_loss(member.change, member.better)


def is_through_zero(loss: float) -> bool:
    """Whether a loss is no measurement, and only stands for a change from or to zero."""
    return math.isclose(loss, GREATEST_LOSS, rel_tol=0.01)


def from_to(metric: str, change: float | None, value: float | None, unit: str) -> str | None:
    """Give the two values of a metric other than speed, as in "from 0.9 to 0.5".

    The earlier one follows from the signed `change`, and is left out for a change through zero. Return None where only
    a share can say what happened.
    """
    if metric in OF_SPEED or not change or value is None:
        return None
    after = quantity(value, unit)
    if not value or change <= -1:
        return f"to {after}"
    size_either_way = max(change, 1 / (1 + change) - 1)
    if is_through_zero(min(size_either_way, GREATEST_LOSS)):
        return f"to {after}"
    before = quantity(value / (1 + change), unit)
    return f"from {before} to {after}" if before != after else None


def movement(metric: str, change: float | None, value: float | None, unit: str) -> str | None:
    """Make a clause of `from_to`, as in "accuracy fell from 0.9 to 0.5"."""
    values = from_to(metric, change, value, unit)
    return f"{metric} {'rose' if change > 0 else 'fell'} {values}" if values and change else None


def how_much(metric: str, loss: float) -> str:
    """As in "8.0% slower", or "50.0% worse in peak_memory"."""
    if metric not in OF_SPEED and is_through_zero(loss):
        return f"far worse in {metric}"
    size = percent(abs(loss), signed=False)
    if metric in OF_SPEED:
        return f"{size} {'slower' if loss > 0 else 'faster'}"
    return f"{size} {'worse' if loss > 0 else 'better'} in {metric}"


def placed(name: str, executor: str) -> str:
    """A case or a model of hardware, with its executor where the suite names one."""
    return name if executor == LOCAL else f"{name} ({executor})"


def missing_metrics(metrics: Sequence[str]) -> str:
    return (
        f"it no longer reports {', '.join(metrics)}; "
        "if that is meant, say so with `nightbench incidents accept-missing CASE --why REASON`"
    )


def _first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:MOST_NAMES])
    return f"{shown} and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else shown


def unresolved(changes: Mapping[str, MetricChange]) -> str:
    """Name the metrics that pairs have left open, worst first, each with the loss that it may hide."""
    worst_first = sorted(changes, key=lambda metric: (-changes[metric].estimate.log_ratio, metric))
    names = [f"{metric} ({_possible_loss(changes[metric])})" for metric in worst_first]
    return f"turns with its baseline left {_first_few(names)} unresolved, so history goes on judging that"


def _possible_loss(change: MetricChange) -> str:
    seen, bound = change.estimate.ratio - 1, change.high - 1
    if change.estimate.pairs == 1 or bound >= GREATEST_LOSS / 2:
        return "too noisy for a bound"
    at_most = percent(max(bound, LEAST_SHOWN), signed=False)
    if seen < LEAST_SHOWN:
        return f"at most {at_most} worse"
    return f"it looks {percent(seen, signed=False)} worse, and may be {at_most}"


def perhaps_renamed(left: Sequence[str]) -> str:
    return (
        f"it is new and has no baseline, and {_first_few(left)} left the suite as it came; "
        "if it was renamed, put its old name in `previous_names`, and the next night compares the two"
    )


def slow_host(host_ratio: float) -> str:
    return f"the host is slow: its own loop takes {percent(host_ratio - 1, signed=False)} longer than usual"


def weight(member: Member) -> tuple[bool, bool, bool, float]:
    """The series with the highest value speaks for its incident: a default variant's speed, with the largest loss.

    Throughput comes before the median step, as it does in a case's verdict, so both give the same number.
    """
    return not member.is_tuned, member.metric == SPEED, member.metric in OF_SPEED, loss(member) or 0


def summary(members: list[Member], explanation: Explanation | None, tunings: list[Tuning]) -> str:
    """Say how much slower, since when, what changed, where the time went, and what tuning won back.

    The first of `members` speaks for the others.
    """
    lead = members[0]
    onset = min(member.onset_at for member in members)
    opening = f"{_what_happened(lead)} on {onset:%Y-%m-%d}, on {placed(lead.hardware, lead.executor)}"
    if other_cases := len({member.case_name for member in members}) - 1:
        opening += f", along with {count(other_cases, 'other case')}"
    if other_places := sorted(
        {placed(one.hardware, one.executor) for one in members} - {placed(lead.hardware, lead.executor)}
    ):
        opening += f", and also on {' and '.join(other_places)}"

    clauses = [opening]
    if lead.metric != OUTPUTS and any(member.metric == OUTPUTS for member in members):
        clauses.append("outputs changed too")
    if explanation:
        clauses += [explanation.what_changed, explanation.where_time_went]
        clauses += _further_causes(members, explanation)
    if tunings:
        most_relevant = max(tunings, key=lambda tuning: (tuning.case == lead.case_name, tuning.promoted))
        clauses.append(_what_tuning_did(most_relevant))
    return "; ".join(filter(None, clauses)) + "."


def _what_happened(member: Member) -> str:
    name = f"{member.case_name} (tuned)" if member.is_tuned else member.case_name
    if member.breach:
        return f"{name} began to fail an expectation ({member.breach})"
    if member.metric == OUTPUTS:
        by_repeatability = {Repeatability.RANDOM: "random", Repeatability.NO_OUTPUTS: "no"}
        return f"{name} began to give {by_repeatability.get(member.repeatability, 'different')} outputs"
    if moved := movement(member.metric, member.change, member.value, member.unit):
        return f"{name}'s {moved}"
    return f"{name} became {how_much(member.metric, loss(member) or 0)}"


def _further_causes(members: list[Member], first: Explanation) -> list[str]:
    """A case has one baseline, so a later loss stays in its incident. Its cause is named apart."""
    clauses = {}
    for member in members:
        if member.latest_explanation and member.latest_explanation != member.explanation:
            later = Explanation.model_validate(member.latest_explanation)
            if later.what_changed and later.what_changed != first.what_changed:
                clauses[later.what_changed] = f"{member.case_name} got worse later, when {later.what_changed}"
    return list(clauses.values())


def _what_tuning_did(tuning: Tuning) -> str:
    if not tuning.trials:
        return "tuning has not been able to start yet"
    if not tuning.promoted:
        return "tuning found nothing faster"
    clause = _BY_RECOVERY.get(tuning.recovery or "", "tuning gains {gain} throughput")
    return clause.format(gain=percent(tuning.gain))


def next_steps(incident: int, explanation: dict[str, Any] | None) -> list[NextStep]:
    """The commands that a person may want for an unresolved incident."""
    steps = [
        NextStep("Acknowledge", f"nightbench incidents acknowledge {incident}"),
        NextStep("Accept", f"nightbench incidents accept {incident} --why REASON"),
    ]
    if explanation and explanation.get("reproduce"):
        steps.insert(0, NextStep("Reproduce", explanation["reproduce"]))
    return steps


def alert(incident: Incident, members: list[Member], what_happened: str, time: datetime) -> Message:
    """The message for an incident that opened or got worse with the points of this time."""
    steps = next_steps(incident.id, incident.explanation)
    return Message(
        key=f"{incident.id} {time}",
        kind=MessageKind.FAILURE,
        title=f"nightbench: incident {incident.id} {what_happened}",
        body="\n".join([incident.summary, f"Cases: {', '.join(incident.cases)}", *map(str, steps)]),
        page=page_names.incident(incident.id),
        cases=sorted({member.placement for member in members}),
    )


def reopening(incident: Incident, members: list[Member]) -> Message:
    """The message for a withdrawn incident whose runs are back."""
    message = alert(incident, members, "is open again", incident.opened_at)
    return message.but(key=f"{incident.id} reopened after {incident.changed_at}")


def joining(incident: Incident, newcomers: list[Member], time: datetime) -> Message:
    """The message for the own targets of cases that joined an incident after it was announced."""
    message = alert(incident, newcomers, "holds more cases", time)
    return message.but(key=f"{incident.id} joined by {newcomers[0].series} at {time}", kind=MessageKind.JOINED)


def together(news: list[tuple[Incident, Message]], what_happened: str) -> Message:
    """One message in place of several that say the same of incidents with no shown culprit."""
    first = news[0][1]
    if len(news) == 1:
        return first
    lines = [f"Incident {incident.id}: {incident.summary}" for incident, _ in news]
    return first.but(
        title=f"nightbench: {len(news)} incidents {what_happened}",
        body=f"No culprit was shown for these, so they may have one cause or several.\n{listing(lines)}",
        page=page_names.OVERVIEW,
        cases=sorted({case for _, message in news for case in message.cases}),
    )


def listing(lines: list[str]) -> str:
    """Join the lines of a message, and cut a long list short."""
    if len(lines) > MOST_LINES:
        lines = [*lines[:MOST_LINES], f"and {len(lines) - MOST_LINES} more"]
    return "\n".join(lines)


def ending(incident: Incident, state: IncidentState, members: list[Member]) -> Message:
    """The message for an incident that is over with no person's doing."""
    what_happened, why = _ENDINGS[state]
    return Message(
        key=f"{incident.id} {state} after {incident.changed_at}",  # one that was withdrawn can open and end again
        kind=MessageKind.SUCCESS if state is IncidentState.RECOVERED else MessageKind.WARNING,
        title=f"nightbench: incident {incident.id} {what_happened}",
        body=f"{why} It had been this: {incident.summary}",
        page=page_names.incident(incident.id),
        cases=sorted({member.placement for member in members}),
    )


def slow_host_summary(night: HostNight) -> str:
    slowdown = percent((night.host_ratio or 1) - 1, signed=False)
    return (
        f"The host of {placed(night.hardware, night.executor)} became slow on {night.time:%Y-%m-%d}: a fixed Python "
        f"loop takes {slowdown} longer than usual. That accounts for the loss in {count(night.cases, 'case')}, "
        "so it is no regression."
    )


def host_notice(notice: HostNotice) -> Message:
    return Message(
        key=f"slow host {notice.run} {page_names.executor(f'{notice.executor} {notice.hardware}')}",
        kind=MessageKind.WARNING,
        title=f"nightbench: the host of executor {notice.executor} is slow",
        body=notice.summary,
        page=page_names.executor(notice.executor),
    )


def growth(night: StoredNight, findings: list[Growth]) -> Message:
    key = night.lineage.key
    return Message(
        key=f"growth {night.night.result}",
        kind=MessageKind.WARNING,
        title=f"nightbench: something keeps growing in {placed(key.case_name, key.executor)}",
        body="\n".join([f"On {night.lineage.hardware}:", *(finding.sentence for finding in findings)]),
        page=page_names.run(night.run, key.case_name),
        cases=[key.placement],
    )
