"""The explain stage: software or machine, which change, and where the time went. It touches no database."""

import math
from datetime import datetime

from pipeline import snapshots
from pipeline.errors import InputError, SetupError
from pipeline.explain import changes, conclusion, reproducing, steps, wording
from pipeline.explain.documents import Blame, Change, Culprit, Explanation
from pipeline.explain.effects import SPEED, effect_in
from pipeline.explain.kernels import diff_profiles
from pipeline.explain.search import Finding, Search
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import Side
from pipeline.masking import mask_document
from pipeline.restoring import cases
from pipeline.results import Comparison, Result, Software
from pipeline.results.metrics import COLD_COMPILE_METRICS
from pipeline.suite import Case

_MOST_FILES_LISTED = 50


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
    cleared: Result | None = None,
) -> Explanation:
    """Say why `bad` is worse than `good`.

    `control` is the good software (A) against the bad (B), and is run here if it is missing and they differ.
    `cleared` is a later result than `good` that passed. `likely` is tried first: the culprit of another case.
    """
    again = reproducing.measure_again(case, bad.software)
    if not good or not good.software.is_recorded or not bad.software.is_recorded:
        reason = "There is no record of the software on both nights, so the good one cannot be rebuilt."
        return Explanation(conclusion=Blame.UNDECIDED, reason=reason, reproduce=again).without_secrets()

    search = Search(case, metric, budget, deadline, Servers())
    try:
        with search.servers:
            found = _explain(search, _restorable(good, case), _restorable(bad, case), control, likely, cleared)
    except SetupError as error:
        found = Explanation(conclusion=Blame.UNDECIDED, reason=f"The software could not be restored: {error}")
    return found.but(reproduce=found.reproduce or again, gpu_seconds=search.spent).without_secrets()


def _explain(
    search: Search,
    good: Result,
    bad: Result,
    control: Comparison | None,
    likely: Culprit | None,
    cleared: Result | None,
) -> Explanation:
    case, metric = search.case, search.metric
    is_the_nights_own = control is not None and control.b.id == bad.id
    if control and is_the_nights_own:  # The night ran the baseline's code with tonight's parameters.
        good = good.but(software=good.software.with_params_of(control.a.software))
        cleared = cleared and cleared.but(software=cleared.software.with_params_of(control.a.software))

    if control and metric in COLD_COMPILE_METRICS and not effect_in(control, metric):
        control = None  # One of its sides found its compile cache full.

    if not is_the_nights_own and snapshots.same_software(good.software, bad.software):
        blame, reason = conclusion.without_control(good, bad, metric)
    else:
        control = control or search.control(Side(case, bad.tuned, good.software), Side(case, bad.tuned, bad.software))
        blame, reason = conclusion.from_control(good, bad, control, metric, case.min_change)
    if blame == Blame.MACHINE and _is_partly_recorded(good.software, bad.software):
        blame, reason = Blame.UNDECIDED, conclusion.PARTLY_RECORDED

    software = _listed_changes(good.software, bad.software)
    others = changes.data_changes(good.software, bad.software) + changes.machine_changes(good, bad)
    found = Explanation(conclusion=blame, reason=reason, changes=software + others)
    if blame == Blame.SOFTWARE and control:
        start, control = _starting_point(search, good, cleared, bad, control)
        return _with_culprit(found, search, start, bad, control, likely)
    if blame == Blame.MACHINE:
        found = found.but(what_changed=_outside_the_software(others))
    elif found.changes:
        what = f"{wording.describe_all(found.changes)} (not shown to be the cause)"
        found = found.but(
            what_changed=what, reproduce=reproducing.bisect_results(case, good, bad, metric) if software else ""
        )
    return _with_kernels(found, good, bad, metric)


def _starting_point(
    search: Search, good: Result, cleared: Result | None, bad: Result, control: Comparison
) -> tuple[Result, Comparison]:
    """The result to search from, and its A/B with the bad one.

    That is the one last cleared, which leaves few changes, unless the loss had mostly built up before it.
    """
    if not cleared or not cleared.software.is_recorded:
        return good, control
    case = search.case
    cleared = _restorable(cleared, case)
    if any(snapshots.same_software(cleared.software, end.software) for end in (good, bad)):
        return good, control
    recent = search.probe(Side(case, bad.tuned, cleared.software), Side(case, bad.tuned, bad.software), control)
    whole, part = effect_in(control, search.metric), effect_in(recent, search.metric)
    is_recent = whole and part and part.low > 1 and part.ratio >= math.sqrt(whole.ratio)
    return (cleared, recent) if is_recent else (good, control)


def _with_culprit(
    found: Explanation, search: Search, start: Result, bad: Result, control: Comparison, likely: Culprit | None
) -> Explanation:
    case, metric = search.case, search.metric
    found = found.but(reproduce=reproducing.bisect_results(case, start, bad, metric))
    row = steps.between_software(case, bad.tuned, start.software, bad.software)
    if not row:
        return found.but(reason=f"{found.reason} The records of the two do not say what differs.")
    finding = search.narrow(control, Side(case, bad.tuned, start.software), row, likely)
    culprit = finding.culprit
    is_a_commit = culprit and culprit.checked and culprit.kind == "revision" and culprit.commit
    # `compare` runs the case of that name as each revision's own suite file has it.
    is_as_in_both_suites = not bad.tuned and start.case == bad.case and not (bad.pairing and bad.pairing.candidate)
    if culprit and is_a_commit and metric in SPEED and is_as_in_both_suites and _is_committed(bad.software):
        found = found.but(reproduce=reproducing.compare_revisions(case, bad.software, culprit.before, culprit.after))
    return _with_finding(found, finding, control, metric)


def explain_revisions(case: Case, good: str, bad: str, *, budget: float, metric: str = "step_time") -> Explanation:
    """Bisect the commits of the repository that holds the suite, or of the environment's `source`."""
    try:
        first, row = steps.between_revisions(case, good, bad)
    except SetupError as error:
        raise InputError(str(error)) from None
    if not row:
        raise InputError(f"{bad} does not come after {good}; give the good revision first")
    with Servers() as servers:
        search = Search(case, metric, budget, None, servers)
        return _explain_row(search, first, row).but(gpu_seconds=search.spent).without_secrets()


def _explain_row(search: Search, first: Side, row: list[steps.Step]) -> Explanation:
    case, metric, last = search.case, search.metric, row[-1]
    control = search.control(first, last.side)
    blame, reason = conclusion.from_control(control.a, control.b, control, metric, case.min_change)
    moved = Change(kind="revision", name=last.change.name, before=first.revision or "", after=last.change.after)
    found = Explanation(conclusion=blame, reason=reason, changes=[moved])
    if blame == Blame.SOFTWARE:
        finding = search.narrow(control, first, row, None)
        found = _with_finding(found, finding, control, metric)
        if finding.culprit and finding.culprit.checked and metric in SPEED:
            ends = finding.culprit.before, finding.culprit.after
            found = found.but(reproduce=reproducing.compare_revisions(case, control.a.software, *ends))
    return found


def _restorable(result: Result, case: Case) -> Result:
    """A result of the first release gets a snapshot, and loses any secret variable that it recorded."""
    software = cases.converted(result.software, case)
    kept = mask_document({"variables": software.variables})["variables"]
    return result.but(software=software.but(variables=kept))


def _is_partly_recorded(good: Software, bad: Software) -> bool:
    """Whether only one side recorded the case and all its files, so that these may differ unseen."""
    return (good.definition is None) != (bad.definition is None)


def _is_committed(software: Software) -> bool:
    """Whether a clone has all the files that the case ran."""
    files, reads = software.used_files, software.reads
    if not files or not files.commit or not files.dirty:
        return True
    return bool(reads and not reads.unwatched and not set(files.uncommitted).intersection(reads.files))


def _listed_changes(good: Software, bad: Software) -> list[Change]:
    """The changes of the software, with its files one by one."""
    listed = [change for change in changes.software_changes(good, bad) if change.kind != "files"]
    files = snapshots.diff(good.used_files, bad.used_files) if good.used_files and bad.used_files else []
    read = bad.reads.files if bad.reads else []
    files.sort(key=lambda file: file.path not in read)
    for file in files[:_MOST_FILES_LISTED]:
        listed.append(Change(kind="file", name=file.path, before=file.before[:10], after=file.after[:10]))
    return listed


def _outside_the_software(seen: list[Change]) -> str:
    """The clause on what changed, where the software is cleared."""
    if not seen:
        return "it is the machine, or data or a variable that is not recorded"
    what = "the data" if seen[0].kind == "data" else "the machine"
    return f"it is {what}: {wording.describe_all(seen)}"


def _with_finding(found: Explanation, finding: Finding, control: Comparison, metric: str) -> Explanation:
    link = f" {finding.culprit.link}" if finding.culprit and finding.culprit.link else ""
    reason = f"{found.reason} {finding.sentence}{link}"
    found = found.but(culprit=finding.culprit, probes=finding.probes, reason=reason, what_changed=finding.what_changed)
    shown = finding.check or control
    return _with_kernels(found, shown.a, shown.b, metric)


def _with_kernels(found: Explanation, a: Result, b: Result, metric: str) -> Explanation:
    if not a.profile or not b.profile:
        return found
    kernels = diff_profiles(a.profile, b.profile)
    # The profiler slows the host, so a profile may point the other way than the regression does.
    agrees = metric in (*SPEED, "device_time") and kernels.causes and kernels.causes[0].delta_ms > 0
    return found.but(kernels=kernels, where_time_went=kernels.summary if agrees else "")
