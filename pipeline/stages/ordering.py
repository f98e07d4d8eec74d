"""The stage that orders tunings: one for each case whose speed is in an incident, and which has not had one for it."""

from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.explain import Explanation
from pipeline.incidents import lifecycle, variants
from pipeline.results import SPEED, new_id
from pipeline.results.metrics import START_UP_METRICS
from pipeline.stages.documents import deadline
from pipeline.states import UNRESOLVED, CaseState, Placement, RunKind
from pipeline.store import Database, connect, incidents, outcomes, results, runs, sources, tunings
from pipeline.store.incidents import Member
from pipeline.suite import Case, Suite
from pipeline.tune.session import TuneRequest, tunable

LEAST_BUDGET = 120  # seconds; cases that would get less wait for a later night


class _Need(NamedTuple):
    incident: int
    placement: Placement
    size: float  # of its largest change
    tuning: str  # the id to order it under
    result: str | None  # tonight's. Its profile shows whether a function that declares no knobs can be tuned.


def order(suite: Suite, run: str) -> list[str]:
    """Order the tunings that this night's incidents call for, and return their ids. An executor's share its budget."""
    cases = suite.placed()
    ordered = []
    with connect() as db:
        needs = _needs(db, run, cases)
        needs = [need for need in needs if cases[need.placement].auto_tune]
        tonight = results.fetch(db, [need.result for need in needs])
        needs = [need for need in needs if tunable(cases[need.placement], tonight.get(need.result or ""))]
        needs.sort(key=lambda need: (-cases[need.placement].priority, -need.size, need.placement))
        for executor in suite.executors.values():
            room = max(1, int(executor.tuning_budget // LEAST_BUDGET))
            chosen = [need for need in needs if cases[need.placement].executor.name == executor.name][:room]
            for need in chosen:
                budget = executor.tuning_budget / len(chosen)
                tunings.order(db, need.tuning, run, need.incident, need.placement, budget)
                ordered.append(need.tuning)
    return ordered


def request_for(suite: Suite, tuning: str) -> TuneRequest:
    """Make the request for one of `order`'s ids."""
    with connect() as db:
        stored = next(iter(tunings.listed(db, id=tuning)), None)
        run = runs.find(db, stored.run) if stored and stored.run else None
        if stored is None or run is None or stored.incident is None:
            raise InputError(f"no night has ordered a tuning {tuning!r}")
        if stored.has_trials:
            raise InputError(f"the tuning {tuning!r} is done; to tune its case again, start one with no `order`")
        members = incidents.members(db, stored.incident)
        defaults = [member for member in members if member.placement == stored.placement and not member.is_tuned]
        good_id = min(defaults, key=lambda member: member.onset_at).good_result if defaults else None
        good = results.fetch(db, [good_id]).get(good_id or "")
        tonight = outcomes.of_run(db, run.id) if suite.checkout else []
    commit = next((one.commit for one in tonight if one.placement == stored.placement and one.commit), None)
    if good and sources.lacks_text(good.software):
        good = None  # its software cannot be run again
    case = suite.case(*stored.placement)
    end = deadline(run.started_at, case.executor)
    changed = _changed_operations(defaults)
    return variants.request(
        suite,
        case,
        id=tuning,
        revision=commit,
        budget=stored.budget,
        deadline=end,
        good=good,
        bad_throughput=next((member.value for member in defaults if member.metric == SPEED), None),
        changed_operations=changed,
    )


def _changed_operations(members: list[Member]) -> list[str]:
    """What the case's kernel diff points at. The tuner tries the knobs for it first."""
    stored = next((member.explanation for member in members if member.explanation), None)
    kernels = Explanation.model_validate(stored).kernels if stored else None
    return kernels.changed_operations if kernels else []


def tuning_could_help(member: Member, case: Case) -> bool:
    """Whether a series is a default variant's steady speed. No knob wins back memory, start-up or accuracy.

    A command's speed is whatever times and rates it prints. A function's own metrics are not its speed.
    """
    is_start_up = member.metric.startswith(tuple(START_UP_METRICS))
    is_time_or_rate = (member.unit == "s" and not is_start_up) or member.unit.endswith("/s")
    is_speed = member.metric in lifecycle.SPEED_METRICS or (bool(case.command) and is_time_or_rate)
    return is_speed and not member.is_tuned and not member.breach


def _needs(db: Database, run_id: str, cases: dict[Placement, Case]) -> list[_Need]:
    run = runs.find(db, run_id)
    unresolved = incidents.listed(db, UNRESOLVED)
    if run is None or run.kind is not RunKind.NIGHT or not unresolved:
        return []
    tonight = outcomes.of_run(db, run.id)
    regressed = {one.key for one in tonight if one.state is CaseState.REGRESSED and not one.muted}
    result_of = {one.placement: one.result for one in tonight if not one.tuned}

    needs = []
    for incident in unresolved:
        sizes: dict[Placement, float] = {}
        for member in lifecycle.current_members(db, incident.id):
            case = cases.get(member.placement)
            if case and member.key in regressed and tuning_could_help(member, case):
                sizes[member.placement] = max(sizes.get(member.placement, 0), abs(member.change or 0))
        earlier = {tuning.placement: tuning for tuning in tunings.listed(db, incident=incident.id)}
        for placement, size in sizes.items():
            if placement not in earlier:
                # Every store has an incident 1, and a tuning's journal on a GPU host is found by its id.
                tuning = f"incident-{incident.id}-{new_id()[:16]}"
                needs.append(_Need(incident.id, placement, size, tuning, result_of[placement]))
            elif not earlier[placement].has_trials:  # it never ran, and resumes under its id
                needs.append(_Need(incident.id, placement, size, earlier[placement].id, result_of[placement]))
    return needs
