"""What a job makes of its baseline: whether to take turns with it, and on which terms."""

from collections.abc import Sequence

from pipeline.gpus import discovery
from pipeline.gpus.leases import usable
from pipeline.launchers.side import Side
from pipeline.measure.evidence import Terms
from pipeline.results import Baseline, MeasuredAlone, Params, Software, Unpaired
from pipeline.snapshots import same_software
from pipeline.suite import Case

_SENTENCES = {
    Unpaired.NO_BASELINE: "it has no baseline on this hardware yet",
    Unpaired.SETTLED: "its software is the one that an earlier night judged",
    Unpaired.IS_BASELINE: "its software is the baseline's",
    Unpaired.CANNOT_RESTORE: "its baseline could not be restored",
    Unpaired.BASELINE_FAILED: "its baseline did not run",
    Unpaired.OUT_OF_TIME: "a launch of it and one of its baseline did not both fit in the time limit",
}


def measured_alone(why: Unpaired, detail: str = "") -> MeasuredAlone:
    return MeasuredAlone(why=why, sentence=f"{_SENTENCES[why]}: {detail}" if detail else _SENTENCES[why])


def within_reach(case: Case, baselines: Sequence[Baseline]) -> list[Baseline]:
    """The baselines of the hardware that a lease on this host may give."""
    places = [[card] * case.gpus for card in usable(case)] or [[]]
    models = {discovery.hardware(cards).model for cards in places}
    return [baseline for baseline in baselines if baseline.hardware in models]


def reason_not_to_pair(baseline: Baseline, tonight: Software) -> Unpaired | None:
    if baseline.settled and same_software(baseline.settled, tonight):
        return Unpaired.SETTLED
    # The baseline would run with tonight's parameters, and with other ones it may read other files.
    as_it_would_run = baseline.software.with_params_of(tonight)
    if as_it_would_run != baseline.software:
        as_it_would_run = as_it_would_run.but(reads=None)
    if same_software(as_it_would_run, tonight):
        return Unpaired.IS_BASELINE
    return None


def earlier_pairs_count(baseline: Baseline, tonight: Software) -> bool:
    return baseline.earlier is not None and same_software(baseline.earlier.software, tonight)


def terms_of(case: Case, baseline: Baseline, tonight: Software) -> Terms:
    is_follow_up = earlier_pairs_count(baseline, tonight)
    return Terms(
        case.min_change_of,
        noise=baseline.noise,
        known_losses=baseline.known_losses,
        carried=baseline.carried,
        earlier=baseline.earlier.pairs if baseline.earlier and is_follow_up else {},
        is_follow_up=is_follow_up,
    )


def params_for_old_code(tonight: Side, baseline: Baseline, old_defaults: Params) -> Params:
    """The parameters for a baseline that refused tonight's: those that it knew, with tonight's values."""
    params = tonight.case.params
    known = {name: value for name, value in params.items() if name in baseline.params or name in old_defaults}
    return baseline.params | known
