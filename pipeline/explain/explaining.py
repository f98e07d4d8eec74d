"""The explain stage: software or machine, which change, and where the time went. It touches no database."""

import logging
import math
import shlex
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pipeline import paths
from pipeline.environments import builder
from pipeline.environments.source import History
from pipeline.errors import InputError, SetupError
from pipeline.explain import Blame, Change, Culprit, Explanation, bisection, changes, conclusion, diff_profiles
from pipeline.explain.bisection import Ending
from pipeline.explain.effects import SPEED, Effect, effect_in
from pipeline.explain.unrecorded import written_between
from pipeline.files import write_durably
from pipeline.formatting import count
from pipeline.gpus.discovery import gpu_count
from pipeline.launchers.side import Side
from pipeline.masking import mask_document
from pipeline.measure import compare
from pipeline.results import LOCAL, Comparison, Result, State, now
from pipeline.suite import Case

log = logging.getLogger(__name__)

_ANY_SPEED = 0.5  # a threshold that ends an A/B after its fewest launches, where step time is not the question


class _Step(NamedTuple):
    """One change, and the side that has it and all those before it."""

    change: Culprit
    side: Side


def explain(
    case: Case,
    good: Result | None,
    bad: Result,
    control: Comparison | None,
    *,
    budget: float,
    deadline: datetime | None = None,
    metric: str = "step_time",
    likely: Culprit | None = None,
) -> Explanation:
    """Say why `bad` is worse than `good`.

    `control` is the good software (A) against the bad (B), and is run here if it is missing and they differ.
    `likely` is tried first: the culprit of another case that saw the same changes.
    """
    again = _command(case, "measure", "--out=reproduced", f"--case={case.name}")
    if not good or not changes.recorded(good.software) or not changes.recorded(bad.software):
        reason = "There is no record of the software on both nights, so the good one cannot be rebuilt."
        return Explanation(conclusion=Blame.UNDECIDED, reason=reason, reproduce=again).without_secrets()

    # An older release may have recorded a secret variable, which would be listed among the changes.
    good, bad = _without_secret_variables(good), _without_secret_variables(bad)
    software, machine = changes.software_changes(good.software, bad.software), changes.machine_changes(good, bad)
    search = _Search(case, metric, budget, deadline)
    first = Side(case, bad.tuned, good.software)
    if software:
        control = control or search.take_turns(first, Side(case, bad.tuned, bad.software), case.min_change)
        blame, reason = conclusion.from_control(good, bad, control, metric, case.min_change)
    else:
        blame, reason = conclusion.without_control(good, bad, metric)
    found = Explanation(conclusion=blame, reason=reason, changes=software + machine, reproduce=again)

    if blame == Blame.SOFTWARE and control:
        found = search.narrow(found, control, first, _steps(case, good, bad, software), likely)
    elif blame == Blame.MACHINE:
        seen = changes.describe_all(machine)
        what = f"the machine changed: {seen}" if seen else "it is the machine or something that is not recorded"
        if written := written_between(case, good, bad):
            what += f"{', and' if seen else ':'} {' and '.join(written)} changed since the last good night"
        elif not seen:
            what += ", such as data or a variable that is not in the case's `env`"
        found = _with_kernels(found.but(what_changed=what), good, bad, metric)
    else:
        what = changes.describe_all(software + machine)
        found = _with_kernels(found.but(what_changed=what and f"{what} (not shown to be the cause)"), good, bad, metric)
        if software:
            found = found.but(reproduce=_replay(case, good, bad, metric))
    return found.but(gpu_seconds=search.spent).without_secrets()


def explain_revisions(case: Case, good: str, bad: str, *, budget: float, metric: str = "step_time") -> Explanation:
    """Bisect the commits of the environment's `source`, or else of the repository that holds the workload."""
    try:
        history = _history(case)
        good, bad = history.commit(good), history.commit(bad)
        commits = _commits(history, good, bad)
    except SetupError as error:
        raise InputError(str(error)) from None
    if not commits:
        raise InputError(f"{bad[:10]} does not come after {good[:10]}; give the good revision first")
    search, first = _Search(case, metric, budget, None), Side(case, revision=good)
    steps = [_Step(commit, Side(case, revision=commit.after)) for commit in commits]
    control = search.take_turns(first, steps[-1].side, case.min_change)
    blame, reason = conclusion.from_control(control.a, control.b, control, metric, case.min_change)
    moved = Change(kind="revision", name="source", before=good, after=bad)
    found = Explanation(conclusion=blame, reason=reason, changes=[moved])
    if blame == Blame.SOFTWARE:
        found = search.narrow(found, control, first, steps, None)
    return found.but(gpu_seconds=search.spent).without_secrets()


@dataclass
class _Search:
    case: Case
    metric: str
    budget: float
    deadline: datetime | None
    spent: float = 0

    def take_turns(self, a: Side, b: Side, threshold: float, most: float = math.inf, repeat: bool = True) -> Comparison:
        budget = min(self.budget - self.spent, self.case.timeout, most)
        threshold = threshold if self.metric in SPEED else _ANY_SPEED
        deadline = self.deadline if budget > 0 else now()
        found = compare(a, b, budget=budget, threshold=threshold, deadline=deadline, repeat=repeat)
        self.spent += found.gpu_seconds
        return found

    def narrow(
        self, found: Explanation, control: Comparison, first: Side, steps: list[_Step], likely: Culprit | None
    ) -> Explanation:
        sides = [first, *(step.side for step in steps)]
        labels = ["good", *(changes.label(step.change) for step in steps)]
        regression = effect_in(control, self.metric)
        assert regression  # or the software would not have been blamed
        comparisons = {(0, len(steps)): control}

        def ask(a: int, b: int) -> Effect | str:
            if self.spent >= self.budget or (self.deadline and now() >= self.deadline):
                raise bisection.OutOfBudget
            log.info("%s: %s against %s", self.case.name, labels[b], labels[a])
            # One state that will not settle must leave time for the others. The last A/B checks them all.
            most = max(self.budget / 4, 2 * control.gpu_seconds)
            turns = self.take_turns(sides[a], sides[b], math.sqrt(regression.ratio) - 1, most, repeat=False)
            if turns.a.state == turns.b.state == State.OK and (effect := effect_in(turns, self.metric)):
                comparisons[a, b] = turns
                return effect
            return turns.reason

        guess = labels.index(changes.label(likely)) if likely and changes.label(likely) in labels else None
        finding = bisection.bisect(labels, regression.ratio, ask, guess)
        left = [step.change for step in steps[finding.good : finding.bad]]
        last = comparisons.get((finding.good, finding.bad)) if finding.end == Ending.CHECKED else None
        culprit, said, what = _outcome(finding, left, [step.change for step in steps])
        shown = last or control
        found = found.but(culprit=culprit, probes=finding.probes, reason=f"{found.reason} {said}", what_changed=what)
        if culprit and culprit.checked and culprit.kind == "revision" and self.metric in SPEED and not first.tuned:
            pair = ["-a", f"revision={culprit.before}", "-b", f"revision={culprit.after}"]
            found = found.but(reproduce=_command(self.case, "compare", *pair, "--", self.case.name))
        else:
            found = found.but(reproduce=_replay(self.case, shown.a, shown.b, self.metric))
        return _with_kernels(found, shown.a, shown.b, self.metric)


def _outcome(
    finding: bisection.BisectionResult, left: list[Culprit], every: list[Culprit]
) -> tuple[Culprit | None, str, str]:
    """The culprit, a sentence on how the search ended, and the clause on what changed."""
    if finding.end == Ending.REFUTED:
        return None, f"No one of its {len(every)} changes does that alone.", changes.describe_range(every)
    if len(left) == 1:
        checked, what = finding.end == Ending.CHECKED, changes.describe(left[0])
        said = f"An A/B of one change alone shows it: {what}." if checked else f"No last A/B has checked that {what}."
        return left[0].but(checked=checked), said, what if checked else f"probably because {what}"
    what = changes.describe_range(left)
    if finding.end == Ending.OUT_OF_BUDGET:
        return None, f"The search ran out of time with {count(len(left), 'change')} left.", what
    culprit = left[-1].but(untested=[changes.label(change) for change in left[:-1]])
    return culprit, f"{len(left)} changes could not be built or told apart one by one.", what


def _steps(case: Case, good: Result, bad: Result, software: list[Change]) -> list[_Step]:
    steps: list[_Step] = []
    ordered = changes.in_order(software)
    for index, change in enumerate(ordered, 1):
        state = changes.with_changes(good.software, bad.software, ordered[:index])
        commits = []
        if change.kind == "revision" and change.before and change.after:
            try:
                commits = _commits(_history(case), change.before, change.after)
            except SetupError as error:
                log.info("%s: the commits cannot be listed: %s", case.name, error)
        steps += [_Step(commit, Side(case, bad.tuned, state.but(revision=commit.after))) for commit in commits]
        if not commits:
            steps.append(_Step(Culprit(**dict(change)), Side(case, bad.tuned, state)))
    return steps


def _without_secret_variables(result: Result) -> Result:
    kept = mask_document({"variables": result.software.variables})["variables"]
    return result.but(software=result.software.but(variables=kept))


def _history(case: Case) -> History:
    environment = builder.for_machine(case.environment, gpu=bool(case.gpus and gpu_count()))
    if environment.source:
        return builder.repository(environment, case.root)
    if not case.target.has_revisions:
        raise SetupError(f"{case.name} has no revisions: give its environment a `source`")
    return History(case.root)


def _commits(history: History, good: str, bad: str) -> list[Culprit]:
    found = history.between(good, bad)
    return [
        Culprit(kind="revision", name="source", before=before, after=commit, subject=subject)
        for before, (commit, subject) in zip([good, *found], found.items(), strict=False)
    ]


def _with_kernels(found: Explanation, a: Result, b: Result, metric: str) -> Explanation:
    if not a.profile or not b.profile:
        return found
    kernels = diff_profiles(a.profile, b.profile)
    # The profiler slows the host, so a profile may point the other way than the regression does.
    agrees = metric in (*SPEED, "device_time") and kernels.causes and kernels.causes[0].delta_ms > 0
    return found.but(kernels=kernels, where_time_went=kernels.summary if agrees else "")


def _replay(case: Case, a: Result, b: Result, metric: str) -> str:
    """A command that restores the software of two results and has them take turns."""
    files = [paths.home() / "explanations" / f"{side.id}.json" for side in (a, b)]
    try:
        files[0].parent.mkdir(exist_ok=True)
        for file, side in zip(files, (a, b), strict=True):
            write_durably(file, side.without_secrets().model_dump_json())
    except OSError as error:
        log.info("%s: cannot keep what reproduces it: %s", case.name, error)
        return ""
    return _command(case, "bisect", *([] if metric in SPEED else [f"--metric={metric}"]), "--", case.name, *files)


def _command(case: Case, verb: str, *words: object) -> str:
    where = [f"--suite={case.suite}"] if case.suite else []
    where += [f"--executor={case.executor.name}"] if case.executor.name != LOCAL else []
    needless = () if case.name.startswith("-") else ("--",)
    return shlex.join(["nightbench", verb, *where, *(str(word) for word in words if word not in needless)])
