"""The life of an incident: open, perhaps acknowledged, and then recovered, accepted, withdrawn or ended.

A loss that pairs prove, or a suspect that its second measurement confirms, leaves its series regressed. `reconcile`
then puts that series into an incident by its `causes`, and later lets go of it by the rules of `releasing`.
"""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

from pipeline.errors import InputError
from pipeline.explain import Explanation
from pipeline.globs import matching_names
from pipeline.incidents import causes, releasing, sentences, succession
from pipeline.incidents.announcing import Announcer
from pipeline.incidents.releasing import Whereabouts
from pipeline.results import now
from pipeline.states import UNRESOLVED, CaseKey, Event, IncidentState, Placement, Release
from pipeline.store import VERDICTS, Database, connect, history, incidents, results, successions, tunings
from pipeline.store.incidents import Acceptance, Incident, Member, Regression, SiblingPoint
from pipeline.tune import Tuning

# Imported history that ends longer ago than this is of a case that no longer runs. A quarter spares paused projects.
ABANDONED_AFTER = timedelta(days=90)

SPEED_METRICS = ("throughput", "step_time", "device_time")


@dataclass(frozen=True)
class _Family:
    """Which cases have left their suites, and which have taken their places."""

    predecessors: dict[Placement, Placement]
    heirs: dict[Placement, list[Placement]]
    gone: set[Placement]

    @classmethod
    def read(cls, db: Database) -> Self:
        predecessors = successions.predecessors(db)
        return cls(predecessors, succession.heirs(predecessors), successions.gone(db))


@dataclass
class _Claims:
    """What became of the newly regressed series."""

    opened: set[int] = field(default_factory=set)  # incidents
    grown: set[int] = field(default_factory=set)  # the incidents that a later change joined
    latecomers: set[int] = field(default_factory=set)  # the series that brought a case into an incident that it shares


def reconcile(db: Database, quietly: bool = False) -> None:
    """Make the incidents agree with where the series stand, and post the news. Doing it twice changes nothing."""
    family = _Family.read(db)
    # A case that recovers from one cause as it falls to another has two incidents, so the first must let go first.
    released = {incident.id: _release(db, incident.id, family) for incident in incidents.listed(db, UNRESOLVED)}
    claims = _claim_regressions(db, family)
    incidents.copy_latest_losses(db)

    announcer = Announcer(db, quietly)
    for incident in incidents.listed(db, UNRESOLVED):
        reasons = released.get(incident.id, []) + _release(db, incident.id, family)
        members = current_members(db, incident.id)
        if not members:
            state = releasing.final_state(reasons)
            incidents.set_state(db, incident.id, state)
            announcer.ended(incident, state, incidents.members(db, incident.id))
            continue

        [incident] = incidents.listed(db, incident=incident.id)
        incident = describe(db, incident)
        if incident.id in claims.opened:
            announcer.opened(incident, members)
            continue
        news = members if incident.id in claims.grown else [one for one in members if _has_worsened(one, incident)]
        if news and announcer.got_worse(incident, members, news):
            incidents.set_state(db, incident.id, IncidentState.OPEN)  # whoever acknowledged it has not seen this
        elif newcomers := [member for member in members if member.series in claims.latecomers]:
            announcer.joined(incident, newcomers)
    announcer.finish()


def _has_worsened(member: Member, incident: Incident) -> bool:
    return member.event is Event.WORSENED and member.latest_at != incident.opened_at


def current_members(db: Database, incident: int) -> list[Member]:
    """The series that an incident still holds."""
    return [member for member in incidents.members(db, incident) if member.ended_at is None]


def _release(db: Database, incident: int, family: _Family) -> list[Release]:
    """Let go of the series that the incident no longer holds, and return why."""
    members = sorted(incidents.members(db, incident), key=lambda member: member.is_tuned)  # those follow the defaults
    released = {}
    for place, member in enumerate(members):
        if member.ended_at:
            continue
        if why := releasing.release(member, _whereabouts(db, member, family), members, now()):
            released[member.series] = why
            members[place] = member.but(ended_at=why.time)
    if released:
        incidents.release_series(db, incident, released)
    return [one.why for one in released.values()]


def release_metrics(db: Database, key: CaseKey, metrics: list[str]) -> None:
    """Let go of the series of some metrics that a case will not report again."""
    for incident in incidents.holding(db).get(key.placement, []):
        gone = [one for one in current_members(db, incident) if one.key == key and one.metric in metrics]
        incidents.release_series(db, incident, {member.series: (Release.REMOVED, now()) for member in gone})


def _whereabouts(db: Database, member: Member, family: _Family) -> Whereabouts:
    heirs = family.heirs.get(member.placement, [])
    successors = incidents.successors(db, member.series, [member.placement, *heirs])
    measured = {(successor.case_name, successor.executor) for successor in successors}
    awaited = set(heirs) - measured - family.gone
    living = [one for one in successors if (one.case_name, one.executor) not in family.gone]
    return Whereabouts(living, has_left_suite=member.placement in family.gone, awaits_heir=bool(awaited))


def _claim_regressions(db: Database, family: _Family) -> _Claims:
    """Put each newly regressed series into an incident."""
    regressions = [one for one in incidents.unclaimed(db) if _deserves_an_incident(one, family)]
    documents = results.fetch(db, [id for one in regressions for id in (one.good_result, one.bad_result)])
    claims = _Claims()
    for regression in regressions:
        good, bad = documents.get(regression.good_result or ""), documents.get(regression.bad_result or "")
        cause = causes.cause_of(regression, good, bad)
        placements = [regression.placement, *succession.ancestors(regression.placement, family.predecessors)]
        candidates = incidents.candidates(db, placements, regression.hardware, cause)
        if not (joined := causes.incident_to_join(regression, cause, candidates)):
            incident = incidents.open_new(db, cause, regression.latest_at)
            claims.opened.add(incident)
            incidents.add_series(db, incident, regression)
            continue

        if joined.holds_case and (replaced := _replaced_by(regression, placements, incidents.members(db, joined.id))):
            # It is the same loss in a new series, so it began when that did, and is no news.
            beginning = replaced.model_dump(include={"onset_at", "last_good_run", "first_bad_run"})
            regression = regression.but(**beginning)
        elif regression.onset_at > joined.opened_at:
            claims.grown.add(joined.id)
        elif not joined.holds_case:
            claims.latecomers.add(regression.series)
        incidents.add_series(db, joined.id, regression)
    return claims


def _replaced_by(regression: Regression, placements: list[Placement], members: list[Member]) -> Member | None:
    """The held series whose place a regressed one has taken."""
    for member in members:
        is_alike = (member.metric, member.variant, member.hardware) == (
            regression.metric,
            regression.variant,
            regression.hardware,
        )
        if is_alike and member.placement in placements and not member.ended_at:
            return member
    return None


def _deserves_an_incident(regression: Regression, family: _Family) -> bool:
    """A muted case waits for its mute to end, and an abandoned or removed one for its next night."""
    abandoned = regression.imported and now() - regression.latest_at > ABANDONED_AFTER
    return not regression.muted and not abandoned and regression.placement not in family.gone


def describe(db: Database, incident: Incident) -> Incident:
    """Write the incident's leading sentence, size and explanation anew, and return it with those."""
    ever_held = incidents.members(db, incident.id)
    members = [member for member in ever_held if member.ended_at is None] or ever_held
    members.sort(key=sentences.weight, reverse=True)
    explanation = next((member.explanation for member in members if member.explanation), incident.explanation)
    if _began_with_a_variant(members[0], ever_held):  # whose cause is not that of the default's later loss
        explanation = next((one.explanation for one in members if one.explanation and not one.is_tuned), None)
    its_tunings = [one.document for one in tunings.finished(db, incident=incident.id) if not one.retired_at]

    summary = sentences.summary(
        members,
        Explanation.model_validate(explanation) if explanation else None,
        [Tuning.model_validate(document) for document in its_tunings],
    )
    size = sentences.loss(members[0])
    incidents.describe(db, incident.id, summary, size, explanation)
    return incident.but(summary=summary, size=size, explanation=explanation)


def _began_with_a_variant(lead: Member, members: list[Member]) -> bool:
    """Whether a default variant speaks for an incident that at first held only tuned ones."""
    if lead.is_tuned:
        return False
    first_default = min(member.onset_at for member in members if not member.is_tuned)
    return any(member.onset_at < first_default for member in members)


def acknowledge(incident: int, who: str, why: str | None) -> None:
    """Note that someone is on it. The incident stays unresolved."""
    with connect() as db, db.lock(VERDICTS):
        _require_unresolved(db, incident)
        incidents.set_state(db, incident, IncidentState.ACKNOWLEDGED, who, why)


def accept(incident: int, who: str, why: str) -> None:
    """Accept the whole of one incident."""
    accept_all([incident], who, why)


def accept_all(numbers: list[int], who: str, why: str, patterns: list[str] | None = None) -> None:
    """Accept these incidents, or the cases in them that the patterns name. It is all or nothing."""
    from pipeline.incidents import baselines  # it brings numpy, which acknowledging does without

    with connect() as db, db.lock(VERDICTS), db.transaction():
        for number in numbers:
            _require_unresolved(db, number)
        held = {number: current_members(db, number) for number in numbers}
        names = list(dict.fromkeys(member.case_name for members in held.values() for member in members))
        chosen = matching_names(names, patterns) if patterns else set(names)

        for number, members in held.items():
            accepted = [member for member in members if member.case_name in chosen]
            if not accepted:
                raise InputError(f"incident {number} holds no case that matches {' or '.join(patterns or [])}")
            _accept_members(db, accepted, who, why)
            incidents.release_series(db, number, {member.series: (Release.ACCEPTED, now()) for member in accepted})
            if len(accepted) == len(members):
                incidents.set_state(db, number, IncidentState.ACCEPTED, who, why)
            else:
                describe(db, *incidents.listed(db, incident=number))
        baselines.review_again(db, sorted(chosen))


def _accept_members(db: Database, members: list[Member], who: str, why: str) -> None:
    """Make the slower level of these series their reference and, where pairs proved it, their software the baseline.

    The case's other speed metrics that dropped by more than `min_change` are accepted too, or they would open a new
    incident once their evidence builds up.
    """
    from pipeline.incidents import judging  # it brings pandas, which the other commands do without

    slowed = [member.series for member in members if member.metric in SPEED_METRICS and not member.breach]
    unproven = list(filter(shows_unproven_loss, incidents.sibling_points(db, slowed)))
    judging.accept(db, [member.series for member in members])
    history.request_replay(db, [point.series for point in unproven])

    accepted = [Acceptance(member.series, member.latest_at, member.paired) for member in members]
    accepted += [Acceptance(point.series, point.time) for point in unproven]
    incidents.add_acceptances(db, accepted, who, why)


def shows_unproven_loss(point: SiblingPoint) -> bool:
    """Whether a speed metric dropped by more than its `min_change`, but is too noisy to have proven it yet."""
    if point.metric not in SPEED_METRICS or point.regressed or point.change is None or point.min_change is None:
        return False
    loss = -point.change if point.better == "higher" else point.change
    return loss > point.min_change


def _require_unresolved(db: Database, incident: int) -> None:
    found = incidents.listed(db, incident=incident)
    if not found:
        raise InputError(f"there is no incident {incident}; `nightbench incidents` lists them")
    if not found[0].unresolved:
        raise InputError(f"incident {incident} is {found[0].state} already")
