"""Hold a setting's outputs to the default's, so that tuning cannot change the work."""

import statistics
from typing import NamedTuple

from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.measure import Bench
from pipeline.measure.record import ResultBuilder
from pipeline.results import Params, Result, same_outputs
from pipeline.time_limit import TimeLimit
from pipeline.tune.launching import items_per_step, launch
from pipeline.tune.survey import Survey, take_survey
from pipeline.tune.unaided import is_unaided
from pipeline.worker.contract import TOLERANCES


class Reference(NamedTuple):
    """The default setting, as it ran with dropout off."""

    result: Result
    params: Params  # with the workload's own defaults
    items: float  # of one step
    survey: Survey | None = None  # only of a function that declares no knobs

    @property
    def has_outputs(self) -> bool:
        """Whether its launches returned something, and agreed on it."""
        return bool(self.result.fingerprint)


def run_reference(bench: Bench, limit: TimeLimit, record: ResultBuilder) -> Reference:
    """Launch the default twice, as a workload that is random by nature has no outputs to hold others to.

    The first launch of a function that declares no knobs is also surveyed, which may raise NoFramework.
    """
    survey = None
    with launch(bench, {}, limit, record, checking=True) as running:
        running.steps(CHECKED_STEPS)
        result = running.finish()
        if is_unaided(bench.plan.side.case):
            survey = take_survey(running, cores=len(bench.lease.cores))
            result = result.but(tolerance=max(result.tolerance, TOLERANCES[survey.precision]))
    record.add(result)
    if running.outputs:
        record.add(run_for_outputs(bench, {}, limit, record)[1])
    return Reference(record.result, running.params, items_per_step(running, result), survey)


def run_for_outputs(
    bench: Bench, tuned: Params, limit: TimeLimit, record: ResultBuilder | None = None
) -> tuple[ActiveLaunch, Result]:
    """Take the few steps that a fingerprint is made of, with dropout off."""
    with launch(bench, tuned, limit, record, checking=True) as running:
        running.steps(CHECKED_STEPS)
        return running, running.finish()


def output_mismatch(reference: Result, result: Result) -> str | None:
    """Say how the result's outputs differ from the reference's, if they do."""
    tolerance = max(result.tolerance, reference.tolerance)
    expected, found = reference.fingerprint, result.launches[0].outputs
    if same_outputs(expected, found, tolerance):
        return None
    if len(found) != len(expected):
        return f"it gives {len(found)} numbers, against the default's {len(expected)}"
    typical_size = statistics.median(map(abs, expected))

    def relative_error(pair: tuple[float, float]) -> float:
        wanted, got = pair
        return abs(wanted - got) / (max(abs(wanted), typical_size) or 1)

    wanted, got = max(zip(expected, found, strict=True), key=relative_error)
    return f"it gives {got:.6g} where the default gives {wanted:.6g}, beyond a tolerance of {tolerance:g}"
