"""Which cases the first validate stage wants more GPU time spent on."""

from dataclasses import dataclass, field

from pipeline.incidents import lifecycle, sentences, variants
from pipeline.incidents.judging import Judged
from pipeline.results import Result, Software
from pipeline.stages.documents import Suspect
from pipeline.states import UNRESOLVED, CaseKey, CaseState, RunKind
from pipeline.store import Database, history, incidents, outcomes, results, sources
from pipeline.store.runs import Run
from pipeline.suite import Suite


@dataclass
class _Grounds:
    """A `Suspect` whose results are still ids."""

    result: str
    good_result: str | None = None
    references: dict[str, float | None] = field(default_factory=dict)
    contest: bool = False
    unexplained: str | None = None


def choose(db: Database, suite: Suite, run: Run, judged: Judged) -> list[Suspect]:
    """The run's suspects, highest priority first."""
    grounds: dict[CaseKey, _Grounds] = {}
    for point in history.suspects(db, run.id, judged.suspects):
        moved = grounds.setdefault(point.key, _Grounds(point.result, point.good_result))
        moved.references[point.metric] = point.reference
    if run.kind is RunKind.NIGHT:
        grounds = _without_a_cause(db, run) | grounds
    for outcome in variants.in_doubt(db, run.id):
        if outcome.result:
            grounds.setdefault(outcome.key, _Grounds(outcome.result)).contest = True

    cases = suite.placed()
    documents = results.fetch(db, [id for one in grounds.values() for id in (one.result, one.good_result)])
    suspects = [
        Suspect(
            case=cases[key.placement],
            result=documents[one.result],
            good=_restorable(documents[one.good_result]) if one.good_result else None,
            references=one.references,
            contest=one.contest,
            unexplained=one.unexplained,
        )
        for key, one in grounds.items()
        if key.placement in cases
    ]
    return sorted(suspects, key=lambda suspect: -suspect.case.priority)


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
