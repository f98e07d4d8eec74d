"""Which regressions have the same cause, and so share an incident. These are pure functions."""

from pipeline.explain import Blame, Culprit, Explanation, cause_key, software_changes
from pipeline.results import SPEED, Answer, Result, Unpaired
from pipeline.store.incidents import Candidate, Regression

# One change of these kinds cannot be split any further. A step from one commit to another may hold many.
_INDIVISIBLE = ("package", "variable", "python", "image")


def cause_of(regression: Regression, good: Result | None, bad: Result | None) -> str:
    """Name the cause. Two regressions get the same name only where the same culprit is shown for both."""
    if not (good and bad):
        return f"history of {regression.hardware} at {regression.onset_at}"
    if regression.is_of_import:  # nothing can be run again, so the same changes are all that there is to go on
        return cause_key(good, bad)

    explanation = Explanation.model_validate(regression.explanation) if regression.explanation else None
    if explanation and explanation.culprit:
        return explanation.culprit.identity
    changes = software_changes(good.software, bad.software)
    is_cleared = not regression.paired and is_software_judged(bad) and not _is_left_open(bad, regression.metric)
    if is_cleared or not changes or (explanation and explanation.conclusion is Blame.MACHINE):
        return cause_key(good.but(software=bad.software), bad)
    if len(changes) == 1 and changes[0].kind in _INDIVISIBLE:
        return Culprit(**dict(changes[0])).identity
    return f"unknown in {regression.case_name} on {regression.executor}, among {cause_key(good, bad)}"


def is_software_judged(result: Result) -> bool:
    """Whether pairs have measured what this result's software costs, on its night or an earlier one."""
    if result.alone:
        return result.alone.why in (Unpaired.SETTLED, Unpaired.IS_BASELINE)
    return result.pairing is not None


def _is_left_open(result: Result, metric: str) -> bool:
    """Whether this result's pairs neither cleared nor proved a change in the metric."""
    changes = result.pairing.changes if result.pairing else {}
    change = changes.get(SPEED if metric == "step_time" else metric)
    return change is not None and change.answer is Answer.OPEN


def incident_to_join(regression: Regression, cause: str, candidates: list[Candidate]) -> Candidate | None:
    """The incident that already holds the case, else one with the same cause.

    A machine can become slower twice, so there the incident must also have been open when the change began.
    """
    holding_the_case = [one for one in candidates if one.holds_case]
    same_cause = [one for one in candidates if one.cause == cause]
    same_change = [one for one in same_cause if regression.paired or regression.onset_at <= one.opened_at]
    return next(iter(holding_the_case + same_change), None)
