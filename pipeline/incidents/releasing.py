"""When an incident lets go of a series, and how it ends once it holds none. These are pure functions."""

from datetime import datetime
from typing import NamedTuple

from pipeline.states import IncidentState, Release
from pipeline.store.incidents import Member, Successor


class Whereabouts(NamedTuple):
    """What has become of a held series' case."""

    successors: list[Successor]  # the later series of its metric: with other parameters, or of the cases that follow it
    has_left_suite: bool = False
    awaits_heir: bool = False  # a case has taken its place, and has not been measured yet


class Released(NamedTuple):
    why: Release
    time: datetime


def release(member: Member, whereabouts: Whereabouts, others: list[Member], now: datetime) -> Released | None:
    """Why the incident no longer holds this series, and since when. `others` are all of the incident's series."""
    if not member.regressed:
        if not member.is_still_shown or member.latest_at is None:
            return Released(Release.WITHDRAWN, max(now, member.onset_at))
        return Released(Release.RECOVERED, member.latest_at)

    if member.is_retired:  # it is not measured again, so it goes with the default that it fell with
        defaults = [one for one in others if one.placement == member.placement and not one.is_tuned]
        if defaults and all(one.ended_at for one in defaults):
            return Released(Release.REPLACED, member.latest_at or now)

    here = [successor for successor in whereabouts.successors if successor.hardware == member.hardware]
    # Pairs say nothing of the machine, so they end only a loss that the software caused.
    is_softwares = member.paired or (member.explanation or {}).get("conclusion") == "software"
    for successor in here:
        if successor.is_held or (is_softwares and successor.is_cleared):
            return Released(Release.REPLACED, successor.latest_at)
    if whereabouts.has_left_suite and not here and not whereabouts.awaits_heir:
        return Released(Release.REMOVED, max(now, member.latest_at or now))
    return None


def final_state(last: list[Release]) -> IncidentState:
    """How an incident ends, from why it let go of its last series."""
    if Release.RECOVERED in last:
        return IncidentState.RECOVERED
    if Release.WITHDRAWN in last:
        return IncidentState.WITHDRAWN
    return IncidentState.ENDED if Release.REMOVED in last or not last else IncidentState.RECOVERED
