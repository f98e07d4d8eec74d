"""Which cases the first validate stage wants more GPU time spent on."""

import math
from dataclasses import dataclass, field

from pipeline.incidents import causes, lifecycle, sentences, variants
from pipeline.incidents.judging import Judged
from pipeline.incidents.review import Review
from pipeline.results import SPEED, Answer, Result, Software
from pipeline.stages.documents import Suspect
from pipeline.states import UNRESOLVED, CaseKey, CaseState, RunKind
from pipeline.store import Database, history, incidents, outcomes, results, sources
from pipeline.store.history import SuspectPoint
from pipeline.store.runs import Run
from pipeline.store.standing import Standing
from pipeline.suite import Case, Suite


@dataclass
class _Grounds:
    """A `Suspect` whose results are still ids."""

    result: str
    good_result: str | None = None
    cleared_result: str | None = None
    references: dict[str, float | None] = field(default_factory=dict)
    contest: bool = False
    unexplained: str | None = None
    is_good_the_baseline: bool = False
    unresolved: set[str] = field(default_factory=set)  # the metrics whose change pairs have left to history


def choose(db: Database, suite: Suite, run: Run, judged: Judged) -> list[Suspect]:
    """The run's suspects, highest priority first."""
    reviews = {stored.night.result: review for stored, review in judged.reviews}
    moved, proven = set(judged.suspects), set(judged.proven)
    grounds: dict[CaseKey, _Grounds] = {}
    for point in history.suspects(db, run.id, [*moved, *proven]):
        review = reviews.get(point.result) or Review()
        one = grounds.setdefault(point.key, _Grounds(point.result, point.good_result, unresolved=review.unresolved))
        if point.series in moved or point.has_breach:
            one.references[point.metric] = _expected_value(point, review)
        # A loss that history had found before there were baselines has been explained already.
        is_news = point.series in proven and not (review.is_first and point.was_regressed)
        if is_news and review.before and (one.unexplained is None or point.metric == SPEED):
            _ask_for_cause(one, point.metric, review.before, point.good_result)
    grounds = {key: one for key, one in grounds.items() if one.references or one.unexplained}
    if run.kind is RunKind.NIGHT:
        grounds = _without_a_cause(db, run) | grounds
    for outcome in variants.in_doubt(db, run.id):
        if outcome.result:
            grounds.setdefault(outcome.key, _Grounds(outcome.result)).contest = True

    cases = suite.placed()
    wanted = [id for one in grounds.values() for id in (one.result, one.good_result, one.cleared_result)]
    documents = results.fetch(db, wanted)
    suspects = [
        _suspect(cases[key.placement], one, documents) for key, one in grounds.items() if key.placement in cases
    ]
    return sorted(suspects, key=lambda suspect: -suspect.case.priority)


def _expected_value(point: SuspectPoint, review: Review) -> float | None:
    """The reference is the baseline's level, and tonight's software may be known to cost more."""
    cost = review.software_cost.get(point.metric, 0)
    return point.reference and point.reference * math.exp(-cost if point.better == "higher" else cost)


def _ask_for_cause(grounds: _Grounds, metric: str, before: Standing, last_good: str | None) -> None:
    """A first loss is sought since the baseline, and a further one since the version that had the first."""
    grounds.unexplained = metric
    grounds.is_good_the_baseline = metric not in before.losses
    if grounds.is_good_the_baseline:
        grounds.good_result = before.baseline.result
        # Most nights leave their software pending. The search checks that the loss came after it.
        latest = before.pending or before.judged
        # After an exclusion, the last good night's pairs may no longer count. It is still the best place to start.
        start = latest.result if latest != before.baseline else last_good
        grounds.cleared_result = start if start != before.baseline.result else None
    else:
        grounds.good_result, grounds.cleared_result = before.judged.result, None


def _suspect(case: Case, grounds: _Grounds, documents: dict[str, Result]) -> Suspect:
    result, good = documents[grounds.result], documents.get(grounds.good_result or "")
    cleared = documents.get(grounds.cleared_result or "")
    if grounds.unexplained:  # The cause is sought with the parameters that showed the loss.
        result, good, cleared = result.as_paired, good and good.as_paired, cleared and cleared.as_paired
    is_left_open = bool(grounds.references) and grounds.references.keys() <= grounds.unresolved
    is_judged = causes.is_software_judged(result) and (bool(grounds.unexplained) or not is_left_open)
    pairs_are_control = grounds.is_good_the_baseline
    if good and is_judged and not grounds.unexplained:
        # History found this loss after the software's part was taken out, so the software is not where to look.
        pairs_are_control = bool(result.pairing and result.pairing.changes[SPEED].answer is Answer.CLEARED)
        if not pairs_are_control:
            good = good.but(software=result.software.but(reads=good.software.reads))
    return Suspect(
        case=case,
        result=result,
        good=good and _restorable(good),
        cleared=cleared,
        is_software_judged=is_judged,
        references=grounds.references,
        contest=grounds.contest,
        unexplained=grounds.unexplained,
        pairs_are_control=pairs_are_control,
    )


def _without_a_cause(db: Database, run: Run) -> dict[CaseKey, _Grounds]:
    """For each incident whose explain stage never ended, the weightiest of its cases that is still regressed."""
    unexplained = [incident for incident in incidents.listed(db, UNRESOLVED) if incident.explanation is None]
    if not unexplained:
        return {}
    still_regressed = {
        outcome.key: outcome.result
        for outcome in outcomes.of_run(db, run.id)
        if outcome.result and outcome.state is CaseState.REGRESSED and not outcome.muted
    }
    grounds = {}
    for incident in unexplained:
        members = lifecycle.current_members(db, incident.id)
        if explainable := [member for member in members if member.good_result and member.key in still_regressed]:
            lead = max(explainable, key=sentences.weight)
            grounds[lead.key] = _Grounds(still_regressed[lead.key], lead.good_result, unexplained=lead.metric)
    return grounds


def _restorable(good: Result) -> Result:
    """Software that came from an export and lacks a file's text cannot be run again, so it counts as unrecorded."""
    return good.but(software=Software()) if sources.lacks_text(good.software) else good
