"""What people are told about an incident. The terminal, the pages and the notifications share these words."""

from datetime import datetime
from typing import Any, NamedTuple

from pipeline.explain import Explanation
from pipeline.formatting import count, percent
from pipeline.results import OUTPUTS
from pipeline.states import MessageKind
from pipeline.store.incidents import Incident, Member
from pipeline.store.messages import Message
from pipeline.tune import Tuning

_SPEED = ("step_time", "throughput")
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


def loss(member: Member) -> float | None:
    """How much more the series costs now: half the throughput is 100% slower."""
    if member.change is None or member.breach:
        return None
    return 1 / (1 + member.change) - 1 if member.better == "higher" else member.change


def weight(member: Member) -> tuple[bool, bool, float]:
    """The series with the highest value speaks for its incident: a default variant's speed, with the largest loss."""
    return not member.is_tuned, member.metric in _SPEED, loss(member) or 0


def summary(members: list[Member], explanation: Explanation | None, tunings: list[Tuning]) -> str:
    """Say how much slower, since when, what changed, where the time went, and what tuning won back.

    The first of `members` speaks for the others.
    """
    lead = members[0]
    onset = min(member.onset_at for member in members)
    opening = f"{_what_happened(lead)} on {onset:%Y-%m-%d}"
    if other_cases := len({member.case_name for member in members}) - 1:
        opening += f", along with {count(other_cases, 'other case')}"

    clauses = [opening]
    if lead.metric != OUTPUTS and any(member.metric == OUTPUTS for member in members):
        clauses.append("outputs changed too")
    if explanation:
        clauses += [explanation.what_changed, explanation.where_time_went]
    if tunings:
        most_relevant = max(tunings, key=lambda tuning: (tuning.case == lead.case_name, tuning.promoted))
        clauses.append(_what_tuning_did(most_relevant))
    return "; ".join(filter(None, clauses)) + "."


def _what_happened(member: Member) -> str:
    name = f"{member.case_name} (tuned)" if member.is_tuned else member.case_name
    if member.breach:
        return f"{name} began to fail an expectation ({member.breach})"
    if member.metric == OUTPUTS:
        return f"{name} began to give different outputs"
    size = percent(loss(member), signed=False)
    if member.metric in _SPEED:
        return f"{name} became {size} slower"
    return f"{name} became {size} worse in {member.metric}"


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


def alert(incident: Incident, what_happened: str, time: datetime) -> Message:
    """The message for an incident that opened or got worse with the points of this time."""
    steps = next_steps(incident.id, incident.explanation)
    return Message(
        key=f"{incident.id} {time}",
        kind=MessageKind.FAILURE,
        title=f"nightbench: incident {incident.id} {what_happened}",
        body="\n".join([incident.summary, f"Cases: {', '.join(incident.cases)}", *map(str, steps)]),
    )


def recovery(incident: Incident) -> Message:
    return Message(
        key=f"{incident.id} recovered",
        kind=MessageKind.SUCCESS,
        title=f"nightbench: incident {incident.id} recovered",
        body=f"It is back to its reference. It had been this: {incident.summary}",
    )
