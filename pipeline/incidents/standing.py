"""How each night moves a case's standing against its baseline. These are pure functions.

The baseline is the software of the case's first night. It moves on a proven gain, when a person accepts a loss, and
when it can no longer be run. It never moves on a pass, so small losses add up. A standing follows from the stored
nights alone, so a change to the past is made good by taking them all again.

An answer that pairs leave open is unresolved. It takes nothing out of history, which goes on judging that change.
"""

import math
from collections.abc import Container
from typing import NamedTuple

from pipeline.detect.paired import FOLLOW_UP_NIGHTS
from pipeline.incidents import continuity, sentences
from pipeline.incidents.review import Finding, Review
from pipeline.results import MIN_CHANGE, OUTPUTS, SPEED, Answer
from pipeline.results.metrics import OCCASIONAL_METRICS
from pipeline.results.paired import INTERVAL_RISK, OutputsChange
from pipeline.results.result import Unpaired
from pipeline.store.standing import Loss, MetricChange, Night, Observation, Standing, Version

# A baseline is replaced once it could not be run on this many nights in a row. One may be a package index's outage.
NIGHTS_TO_REPLACE = 2

_LOSSES = (Answer.SLOWER, Answer.STILL_SLOWER)
_NO_LOSS = (Answer.CLEARED, Answer.FASTER)
_STEP_TIME = "step_time"


def advance(standing: Standing | None, night: Night) -> tuple[Standing | None, Review]:
    """Judge one night. Return the standing to keep, and what it means for that night's verdict."""
    review = Review()
    before = standing
    if before is None and night.held_to and night.held_to.inherited and not night.is_held_to_excluded:
        before, review.is_first = night.held_to.inherited, True
    review.before = before

    after = _judge(before, night, review) if before else _first_standing(night)
    after = continuity.follow(before, after, night, review)
    review.baseline_cost, review.software_cost = after.accepted, after.latest.log_ratios
    review.has_taken_turns = bool(after.noise)

    if night.is_accepted:  # which no later exclusion undoes
        return _new_baseline(after, _accepted_version(after, night)), review
    if not after.losses and after.suspicions.keys() & night.accepted_metrics:  # history proved what pairs suspected
        return _new_baseline(after, _version(night, after.latest.log_ratios)), review
    if not night.counts:
        return standing, review
    if not night.is_excluded:
        return after, review
    # Later nights may have been spared their turns because of what this one found.
    was_unchanged = night.observation.alone and night.observation.alone.why is Unpaired.SETTLED
    return standing.but(is_settled=False) if standing and not was_unchanged else standing, review


def _version(night: Night, log_ratios: dict[str, float] | None = None) -> Version:
    items = night.observation.items
    return Version(result=night.result, software=night.software, items=items, log_ratios=log_ratios or {})


def _accepted_version(standing: Standing, night: Night) -> Version:
    """Return the software that has the proven losses. It may still be pending for the sake of another metric."""
    if not (standing.losses or standing.outputs.is_regression):
        return _version(night)
    latest, judged = standing.latest.log_ratios, standing.judged.log_ratios
    has_grown_since = any(latest.get(metric, 0) > judged.get(metric, 0) for metric in standing.losses)
    return standing.latest if has_grown_since or standing.judged == standing.baseline else standing.judged


def _first_standing(night: Night) -> Standing:
    """If an earlier baseline was excluded and this night was as fast, later nights' pairs against that still hold."""
    seen = night.observation
    if seen.alone:
        is_as_fast = not seen.alone.why.leaves_change_unjudged
    else:
        answers = [change.answer for change in seen.changes.values()]
        is_as_fast = not seen.outputs.is_regression and not {*answers} & {*_LOSSES, Answer.FASTER}
    cleared_against = night.held_to.software if night.held_to and is_as_fast else None
    return Standing(baseline=_version(night), judged=_version(night), is_settled=True, cleared_against=cleared_against)


def _judge(standing: Standing, night: Night, review: Review) -> Standing:
    alone = night.observation.alone
    is_other_baseline = night.held_to and night.held_to.software not in (
        standing.baseline.software,
        standing.cleared_against,
    )
    is_unfounded = alone and alone.why is Unpaired.SETTLED and not standing.is_settled
    if is_other_baseline or is_unfounded:
        _leave_to_history(review, "its baseline or an earlier night has since been set aside")
        after = standing.but(is_settled=False)
    elif alone is None:
        after = _after_turns(standing.but(failed_nights=0), night, review)
    elif alone.why is Unpaired.IS_BASELINE:
        after = _back_at_baseline(standing.but(failed_nights=0), night, review)
    elif alone.why.leaves_change_unjudged:
        _leave_to_history(review, alone.sentence)
        after = standing if alone.why is Unpaired.OUT_OF_TIME else _after_baseline_failed(standing, night, review)
    elif alone.why is Unpaired.NO_BASELINE and night.held_to:
        _leave_to_history(review, "its baseline did not reach the machine that measured it")
        after = standing
    else:
        after = standing

    # What is proven stays so until pairs show otherwise, also on nights that take none.
    for metric, loss in after.losses.items():
        review.findings.setdefault(metric, Finding(loss.latest, regressed=True))
    if after.outputs.is_regression:
        review.findings.setdefault(OUTPUTS, Finding(regressed=True))
    _report_unresolved(after, review)
    return after


def _leave_to_history(review: Review, why: str) -> None:
    review.is_unjudged = True
    review.notes.append(f"only history judged it: {why}")


def _report_unresolved(standing: Standing, review: Review) -> None:
    """Keep open answers in the verdict. A bound holds only for the software that was measured; a suspicion stays."""
    changes = standing.suspicions if review.is_unjudged else standing.unresolved
    review.unresolved = set(changes)
    for metric, change in changes.items():
        finding = Finding(change, suspicious=change.is_suspicious, unresolved=not change.is_suspicious)
        review.findings.setdefault(metric, finding)

    left_open = {metric: change for metric, change in changes.items() if review.findings[metric].unresolved}
    if SPEED in left_open:
        left_open.pop(_STEP_TIME, None)
    if named := {metric: change for metric, change in left_open.items() if _is_worth_naming(metric, change)}:
        review.notes.append(sentences.unresolved(named))


def _is_worth_naming(metric: str, change: MetricChange) -> bool:
    """An occasional metric usually has one pair, which never settles it. It gets more only if it looks worse."""
    looks_worse = change.estimate.pairs > 1 and change.estimate.ratio > 1 + MIN_CHANGE
    return metric not in OCCASIONAL_METRICS or looks_worse


def _after_turns(standing: Standing, night: Night, review: Review) -> Standing:
    seen = night.observation
    changes, log_ratios, unresolved = _read_pairs(standing, seen)
    outputs = OutputsChange.UNCHECKED if standing.may_have_wrong_outputs else seen.outputs
    after = standing.but(
        losses=_judge_losses(standing.losses, changes, unresolved, review),
        unresolved=unresolved,
        outputs=_judge_outputs(standing.outputs, outputs, review),
        noise=standing.noise | {metric: change.noise for metric, change in seen.changes.items()},
        is_noise_outdated=False,
    )
    if seen.left_out:
        review.notes.append(f"its baseline ran without {', '.join(seen.left_out)}")
    if seen.had_earlier_params:
        review.notes.append("its baseline does not run with these parameters, so both took turns with the earlier ones")
        # What the loss had cost with tonight's parameters was never measured, so history cannot allow for its end.
        review.restarted |= {metric for metric, finding in review.findings.items() if finding.recovered} - {OUTPUTS}

    has_left_wrong_outputs = standing.may_have_wrong_outputs and seen.outputs.is_regression
    is_outgrown = seen.had_earlier_params or has_left_wrong_outputs
    after = _settle(after, _version(night, log_ratios), changes, review, is_outgrown)
    has_moved = after.baseline != standing.baseline
    return after.but(may_have_wrong_outputs=False) if has_left_wrong_outputs and has_moved else after


class _PairsRead(NamedTuple):
    """One night's pairs, by metric."""

    changes: dict[str, MetricChange]
    costs: dict[str, float]  # the log ratios to take out of the values that history sees
    unresolved: dict[str, MetricChange]


def _read_pairs(standing: Standing, seen: Observation) -> _PairsRead:
    changes = dict(seen.changes)
    log_ratios = {metric: change.estimate.log_ratio for metric, change in changes.items()}
    # A step that does another number of items may take longer. Then, too, speed for each item decides.
    does_other_work = seen.items != standing.baseline.items
    if seen.speed and _STEP_TIME in seen.judged and (does_other_work or _STEP_TIME not in changes):
        changes[_STEP_TIME] = seen.speed
        log_ratios[_STEP_TIME] = seen.median_step_change or 0

    unresolved = {metric: change for metric, change in changes.items() if change.answer is Answer.OPEN}
    if seen.speed and SPEED not in unresolved:
        unresolved.pop(_STEP_TIME, None)  # It gets no pairs of its own, since the test of speed speaks for it.

    for metric, change in changes.items():
        if metric in unresolved:
            # What a step takes longer because it does more items is not in question.
            for_other_work = log_ratios[metric] - change.estimate.log_ratio if does_other_work else 0
            known_cost = _cost_while_open(change, standing.latest.log_ratios.get(metric, 0) - for_other_work)
            log_ratios[metric] = max(for_other_work + known_cost, 0)
        elif change.answer in (Answer.CLEARED, Answer.OPEN):
            # A gain that is not proven may be noise. Taken out of the history, it would make later nights look slow.
            log_ratios[metric] = max(log_ratios[metric], 0)
    return _PairsRead(changes, log_ratios, unresolved)


def _judge_losses(
    known_losses: dict[str, Loss], changes: dict[str, MetricChange], unresolved: Container[str], review: Review
) -> dict[str, Loss]:
    """Return the losses that stand after tonight's pairs, and give each metric that they answer its finding."""
    losses = dict(known_losses)
    for metric, change in changes.items():
        known = losses.get(metric)
        if change.answer in _LOSSES:
            losses[metric], review.findings[metric] = _with_loss(change, known)
        elif change.answer in _NO_LOSS:
            is_gain = change.answer is Answer.FASTER
            review.findings[metric] = Finding(change, recovered=bool(losses.pop(metric, None)), improved=is_gain)
        elif not known and metric not in unresolved:
            review.findings[metric] = Finding(change, suspicious=change.is_suspicious)
    return losses


def _cost_while_open(change: MetricChange, earlier_cost: float) -> float:
    """Return the cost to keep out of history: the one known before, unless tonight's pairs rule out that much."""
    if earlier_cost > math.log(change.high):
        return max(change.estimate.log_ratio, 0)
    return max(earlier_cost, 0)


def _with_loss(change: MetricChange, known: Loss | None) -> tuple[Loss, Finding]:
    if known is None:
        return Loss(proven=change.estimate, latest=change), Finding(change, regressed=True, opened=True)
    # After a change of parameters the question is asked afresh, so a known loss can come back as a proven one.
    further = change.estimate.beyond(known.proven)
    worsened = change.answer is Answer.SLOWER and further.low > 1
    is_partly_won_back = further.log_ratio < -further.margin(INTERVAL_RISK)
    proven = change.estimate if change.answer is Answer.SLOWER or is_partly_won_back else known.proven
    return Loss(proven=proven, latest=change), Finding(change, regressed=True, worsened=worsened)


def _judge_outputs(known: OutputsChange, tonight: OutputsChange, review: Review) -> OutputsChange:
    if tonight is OutputsChange.UNCHECKED:
        return known
    review.findings[OUTPUTS] = Finding(
        regressed=tonight.is_regression,
        opened=tonight.is_regression and not known.is_regression,
        recovered=known.is_regression and not tonight.is_regression,
    )
    return tonight


def _settle(
    standing: Standing, tonight: Version, changes: dict[str, MetricChange], review: Review, is_outgrown: bool
) -> Standing:
    """Decide whether tonight's software is the new baseline, is judged, or needs more pairs on later nights.

    A baseline `is_outgrown` if it cannot run the case's parameters, or has outputs that the case has left behind. It
    gives way to the first software that is cleared, so that later pairs judge all that the case does.
    """
    is_follow_up = any(change.is_follow_up for change in changes.values())
    if standing.pending and (is_follow_up or standing.pending.software == tonight.software):
        review.onset = standing.pending_nights
    answers = {metric: change.answer for metric, change in changes.items()}
    is_regressed = bool(standing.losses) or standing.outputs.is_regression
    is_in_doubt = any(
        change.answer is Answer.OPEN and (change.is_suspicious or metric in standing.losses)
        for metric, change in changes.items()
    )
    is_cleared = not (is_regressed or is_in_doubt or answers.get(SPEED) is Answer.OPEN)
    if is_cleared and (is_outgrown or Answer.FASTER in answers.values()):
        return _move_baseline(standing, tonight, changes, review)

    is_resolved = is_regressed or all(change.is_resolved for change in changes.values())
    if not is_in_doubt and (is_resolved or review.onset >= FOLLOW_UP_NIGHTS):
        return _settled_on(standing, tonight)
    return standing.but(is_settled=False, pending=tonight, pending_nights=review.onset + 1)


def _settled_on(standing: Standing, version: Version) -> Standing:
    """Nights that run this version again need take no turns."""
    return standing.but(judged=version, is_settled=True, pending=None, pending_nights=0)


def _move_baseline(standing: Standing, tonight: Version, changes: dict[str, MetricChange], review: Review) -> Standing:
    """Make tonight's software the baseline. A small loss is carried over, so that no move can wash it away."""
    carried = {}
    for metric, change in changes.items():
        if change.answer is Answer.FASTER:
            review.gains[metric] = tonight.log_ratios[metric]
        elif (beyond_noise := change.estimate.log_ratio - change.estimate.error) > 0:
            carried[metric] = beyond_noise
    forgiven = {
        metric: log_ratio - carried.get(metric, 0)
        for metric, log_ratio in tonight.log_ratios.items()
        if metric not in review.gains
    }
    return _new_baseline(standing, tonight.but(log_ratios=forgiven), carried).but(unresolved=standing.unresolved)


def _new_baseline(standing: Standing, version: Version, carried: dict[str, float] | None = None) -> Standing:
    """Make a version the baseline, and accept whatever it costs over the old one."""
    metrics = standing.accepted.keys() | version.log_ratios.keys()
    accepted = {metric: standing.accepted.get(metric, 0) + version.log_ratios.get(metric, 0) for metric in metrics}
    baseline = version.but(log_ratios=carried or {})
    return _settled_on(standing, baseline).but(
        baseline=baseline, cleared_against=None, losses={}, unresolved={}, outputs=OutputsChange.SAME, accepted=accepted
    )


def _back_at_baseline(standing: Standing, night: Night, review: Review) -> Standing:
    """The case runs its baseline's own software again. Only a loss that was carried over into that is left."""
    carried = standing.baseline.log_ratios
    losses = {
        metric: loss for metric, loss in standing.losses.items() if carried.get(metric, 0) > loss.latest.threshold
    }
    for metric in standing.losses.keys() - losses.keys():
        review.findings[metric] = Finding(recovered=True)
    if standing.outputs.is_regression:
        review.findings[OUTPUTS] = Finding(recovered=True)
    return _settled_on(standing, _version(night, carried)).but(losses=losses, unresolved={}, outputs=OutputsChange.SAME)


def _after_baseline_failed(standing: Standing, night: Night, review: Review) -> Standing:
    """In the end, replace the baseline by the latest version that was measured against it, with that ratio."""
    if standing.failed_nights + 1 < NIGHTS_TO_REPLACE:
        return standing.but(failed_nights=standing.failed_nights + 1)
    if standing.suspicions:
        return _without_clearing_suspect(standing, review)
    review.notes.append("a later version is its baseline from now on")
    successor = standing.latest
    if successor.software == standing.baseline.software:  # there is none, so tonight's change stays with history
        return _start_over(standing, night, review)
    return _replaced_by(standing, successor)


def _replaced_by(standing: Standing, successor: Version) -> Standing:
    """A successor is no measure of outputs that had changed before it. History still knows the right ones."""
    return _settled_on(standing, successor).but(
        baseline=successor,
        cleared_against=None,
        unresolved={},
        failed_nights=0,
        outputs=OutputsChange.SAME,
        may_have_wrong_outputs=standing.may_have_wrong_outputs or standing.outputs.is_regression,
    )


def _start_over(standing: Standing, night: Night, review: Review) -> Standing:
    """Make tonight's software the baseline although it was never measured against the old one.

    Pairs could never show whether it still has a proven loss. So history takes that loss over, and ends it when the
    values are back where they were.
    """
    costs = standing.latest.log_ratios
    review.handed_over = {metric: costs[metric] for metric in standing.losses if costs.get(metric, 0) > 0}
    if review.handed_over:
        review.notes.append("no earlier version can be run, so history judges its loss from now on")
    carried = {metric: cost for metric, cost in costs.items() if metric not in review.handed_over}
    losses = {metric: loss for metric, loss in standing.losses.items() if metric not in review.handed_over}
    return _replaced_by(standing, _version(night, carried)).but(losses=losses)


def _without_clearing_suspect(standing: Standing, review: Review) -> Standing:
    """Replace a baseline that failed by the last version before the suspected one, or else go on waiting for it."""
    if standing.judged.software == standing.baseline.software:
        review.notes.append(
            "software under suspicion cannot replace its baseline; "
            "to drop the suspicion, `nightbench exclude` the runs that took turns with that software"
        )
        return standing.but(failed_nights=standing.failed_nights + 1)
    review.notes.append("a later version is its baseline from now on")
    return standing.but(baseline=standing.judged, cleared_against=None, failed_nights=0)
