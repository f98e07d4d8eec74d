"""Whether tonight's numbers go on from the earlier ones: the same metrics, with the same meaning. Pure functions.

This is the second half of `standing.advance`. It runs on every night, with or without turns.
"""

from pipeline.incidents.review import Review
from pipeline.results import SPEED
from pipeline.results.metrics import OCCASIONAL_METRICS
from pipeline.results.result import Growth, Unpaired
from pipeline.store.standing import Night, Observation, Standing


def follow(before: Standing | None, after: Standing, night: Night, review: Review) -> Standing:
    """Add to `after` and to `review` what has changed since `before` in the way that the case is measured."""
    seen = night.observation
    after = _follow_metrics(before, after, night, review)
    after = _follow_length(after, night, review)
    after = _follow_unanswered(before, after, night, review)
    if before and not review.is_first and seen.items != before.items:
        review.restarted |= {"step_time"} if seen.alone else {"step_time", SPEED}
    return after.but(params=night.params, items=seen.items, growth=_growth(after, seen, review))


def _follow_metrics(before: Standing | None, after: Standing, night: Night, review: Review) -> Standing:
    """Notice the metrics that have stopped arriving, and forget those that a person has given up."""
    seen = night.observation
    has_same_params = before is not None and before.params == night.params
    expected = {*seen.judged, *seen.baseline_judged, *(after.expected_metrics if has_same_params else [])}
    given_up = set(after.given_up_metrics).difference(seen.judged)
    missing = expected.difference(OCCASIONAL_METRICS, given_up, seen.judged, seen.shown)
    if night.has_given_up:
        given_up, missing = given_up | missing, set()
    review.missing = sorted(missing)
    return after.but(
        expected_metrics=sorted(expected - given_up),
        given_up_metrics=sorted(given_up),
        losses={metric: loss for metric, loss in after.losses.items() if metric not in given_up},
        unresolved={metric: change for metric, change in after.unresolved.items() if metric not in given_up},
    )


def _follow_unanswered(before: Standing | None, after: Standing, night: Night, review: Review) -> Standing:
    """Notice new software that took no turns and that came with a new series, where history has no earlier night."""
    alone = night.observation.alone
    if not (before and alone and alone.why.leaves_change_unjudged):
        return after.but(is_unanswered=False) if after.is_unanswered else after
    # A standing that was made from the first release's results has seen no night, and its series go on.
    has_seen_a_night = bool(before.expected_metrics)
    is_new_series = has_seen_a_night and (review.is_first or before.params != night.params)
    if not (is_new_series or before.is_unanswered):
        return after

    if alone.why is Unpaired.OUT_OF_TIME:
        way_out = "raise its `timeout`"
    else:
        way_out = "check the change by hand; a baseline that keeps failing is replaced, which ends this"
    review.unanswered = (
        f"its software changed, and its history began with that change, so a loss would not show: {way_out}"
    )
    return after.but(is_unanswered=True)


def _follow_length(standing: Standing, night: Night, review: Review) -> Standing:
    """Notice that the case needs long launches, or no longer does."""
    seen = night.observation
    if seen.long_launches and not standing.long_launches:
        review.notes.append(seen.long_launches)
        standing = standing.but(long_launches=seen.long_launches, has_short_history=True)
    if standing.has_short_history:
        standing = _leave_short_history(standing, night, review)
    took_turns = seen.alone is None
    if standing.long_launches and not seen.long_launches and took_turns and standing.is_settled:
        # Tonight's long launches gave what short ones would have, so the history goes on.
        review.notes.append("its long launches now agree with their beginnings, so the next are short")
        return standing.but(long_launches="", is_noise_outdated=True)
    return standing


def _leave_short_history(standing: Standing, night: Night, review: Review) -> Standing:
    """Start the history anew for long launches, once it is known that their stalls are not the new software's."""
    if not review.is_unjudged:
        review.restarted |= set(night.observation.judged)
    elif standing.baseline.result != night.result:
        review.awaits_turns = True
        review.notes.append("its history is of short launches, so it takes turns with its baseline to prove a loss")
        return standing
    # Otherwise no earlier software can be run any more. Only history is left to judge the step, and it must.
    return standing.but(has_short_history=False)


def _growth(standing: Standing, seen: Observation, review: Review) -> list[Growth]:
    """Growth is looked for only when the software is new, so an unchanged night repeats the last finding."""
    is_unchanged = seen.alone is not None and seen.alone.why is Unpaired.SETTLED
    growth = seen.growth or (standing.growth if is_unchanged else [])
    known = {*seen.baseline_growth, *(finding.what for finding in standing.growth)}
    review.new_growth = [finding for finding in growth if finding.what not in known]
    review.notes += [finding.sentence for finding in growth]
    return growth
