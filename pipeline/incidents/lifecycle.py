"""The life of an incident: open, perhaps acknowledged, then recovered or accepted.

A suspect that its second measurement confirms leaves its series regressed. `reconcile` then puts that series into an
incident, and later lets go of it when it is regressed no more.
"""

from datetime import timedelta

from pipeline.errors import InputError
from pipeline.explain import Explanation, cause_key
from pipeline.incidents import sentences
from pipeline.results import now
from pipeline.states import UNRESOLVED, Event, IncidentState
from pipeline.store import VERDICTS, Database, connect, history, incidents, messages, results, tunings
from pipeline.store.incidents import Candidate, Incident, Member, Regression, SiblingPoint
from pipeline.tune import Tuning

# Imported history that ends longer ago than this is of a case that no longer runs. A quarter spares paused projects.
ABANDONED_AFTER = timedelta(days=90)

_SPEED_METRICS = ("throughput", "step_time", "device_time")


def reconcile(db: Database, quietly: bool = False) -> None:
    """Make the incidents agree with where the series stand, and post the news. Doing it twice changes nothing."""
    incidents.follow_series(db)
    opened, grown = _claim_regressions(db)
    incidents.follow_series(db)
    for incident in incidents.listed(db, UNRESOLVED):
        members = current_members(db, incident.id)
        if not members:
            incidents.set_state(db, incident.id, IncidentState.RECOVERED)
            messages.post(db, sentences.recovery(incident), quietly)
            continue

        incident = describe(db, incident)
        news = members if incident.id in opened | grown else [one for one in members if one.event is Event.WORSENED]
        if not news:
            continue
        news_at = max(member.latest_at or member.onset_at for member in news)
        if incident.id in opened:
            messages.post(db, sentences.alert(incident, "opened", news_at), quietly)
        elif messages.post(db, sentences.alert(incident, "got worse", news_at), quietly):
            incidents.set_state(db, incident.id, IncidentState.OPEN)  # whoever acknowledged it has not seen this


def current_members(db: Database, incident: int) -> list[Member]:
    """The series that an incident still holds."""
    return [member for member in incidents.members(db, incident) if member.ended_at is None]


def _claim_regressions(db: Database) -> tuple[set[int], set[int]]:
    """Put each newly regressed series into an incident. Returns the new ones, and those that a later change joined."""
    regressions = list(filter(_deserves_an_incident, incidents.unclaimed(db)))
    documents = results.fetch(db, [id for one in regressions for id in (one.good_result, one.bad_result)])
    opened, grown = set(), set()
    for regression in regressions:
        good, bad = documents.get(regression.good_result or ""), documents.get(regression.bad_result or "")
        cause = cause_key(good, bad) if good and bad else f"history of {regression.hardware} at {regression.onset_at}"
        if joined := incident_to_join(regression, cause, incidents.candidates(db, regression, cause)):
            incident = joined.id
            if regression.onset_at > joined.opened_at:
                grown.add(incident)
        else:
            incident = incidents.open_new(db, cause, regression.latest_at)
            opened.add(incident)
        incidents.add_series(db, incident, regression)
    return opened, grown


def _deserves_an_incident(regression: Regression) -> bool:
    """A muted case waits for its mute to end, and an abandoned one for its next night."""
    abandoned = regression.imported and now() - regression.latest_at > ABANDONED_AFTER
    return not regression.muted and not abandoned


def incident_to_join(regression: Regression, cause: str, candidates: list[Candidate]) -> Candidate | None:
    """The incident that already holds the case, else one with the same cause that was there when the change began."""
    holding_the_case = [one for one in candidates if one.holds_case]
    same_change = [one for one in candidates if one.cause == cause and regression.onset_at <= one.opened_at]
    return next(iter(holding_the_case + same_change), None)


def describe(db: Database, incident: Incident) -> Incident:
    """Write the incident's leading sentence, size and explanation anew, and return it with those."""
    members = incidents.members(db, incident.id)
    members = [member for member in members if member.ended_at is None] or members
    members.sort(key=sentences.weight, reverse=True)
    explanation = next((member.explanation for member in members if member.explanation), None)
    its_tunings = [one.document for one in tunings.finished(db, incident=incident.id) if not one.retired_at]

    summary = sentences.summary(
        members,
        Explanation.model_validate(explanation) if explanation else None,
        [Tuning.model_validate(document) for document in its_tunings],
    )
    size = sentences.loss(members[0])
    incidents.describe(db, incident.id, summary, size, explanation)
    return incident.but(summary=summary, size=size, explanation=explanation)


def acknowledge(incident: int, who: str, why: str | None) -> None:
    """Note that someone is on it. The incident stays unresolved."""
    with connect() as db, db.lock(VERDICTS):
        _require_unresolved(db, incident)
        incidents.set_state(db, incident, IncidentState.ACKNOWLEDGED, who, why)


def accept(incident: int, who: str, why: str) -> None:
    """Make the slower level of the incident's series their reference.

    The case's other speed metrics that dropped by more than `min_change` are accepted too, or they would open a new
    incident once their evidence builds up.
    """
    from pipeline.incidents import judging  # it brings pandas, which the other commands do without

    with connect() as db, db.lock(VERDICTS), db.transaction():
        _require_unresolved(db, incident)
        members = current_members(db, incident)
        slowed = [member.series for member in members if member.metric in _SPEED_METRICS and not member.breach]
        unproven = list(filter(shows_unproven_loss, incidents.sibling_points(db, slowed)))

        held_series = [member.series for member in members]
        judging.accept(db, held_series)
        incidents.release_series(db, incident, held_series)
        history.request_replay(db, [point.series for point in unproven])

        accepted_points = [(member.series, member.latest_at) for member in members]
        accepted_points += [(point.series, point.time) for point in unproven]
        incidents.add_acceptances(db, accepted_points, who, why)
        incidents.set_state(db, incident, IncidentState.ACCEPTED, who, why)


def shows_unproven_loss(point: SiblingPoint) -> bool:
    """Whether a speed metric dropped by more than its `min_change`, but is too noisy to have proven it yet."""
    if point.metric not in _SPEED_METRICS or point.regressed or point.change is None or point.min_change is None:
        return False
    loss = -point.change if point.better == "higher" else point.change
    return loss > point.min_change


def _require_unresolved(db: Database, incident: int) -> None:
    found = incidents.listed(db, incident=incident)
    if not found:
        raise InputError(f"there is no incident {incident}; `nightbench incidents` lists them")
    if not found[0].unresolved:
        raise InputError(f"incident {incident} is {found[0].state} already")
