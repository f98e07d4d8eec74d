"""What is expected of results and of series.

The built-in expectations are queries over whole views. That keeps their number fixed however many series there are,
and lets them fail on NULL, NaN and Infinity, which the stock range and pair expectations let through.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from great_expectations import expectations as gxe
from great_expectations.exceptions import ExpectationNotFoundError
from great_expectations.expectations.registry import get_expectation_impl, list_registered_expectation_implementations

from pipeline.errors import nearest
from pipeline.formatting import quantity
from pipeline.suite.model import Expectation
from pipeline.validate.gate import ExpectationError, Gate, Validation


class _Rule(NamedTuple):
    violated_where: str  # a condition on the rows of `gate_results`
    reason: str  # what is said of such a row; it may name the row's columns


_QUALITY = {
    "Every number is finite": _Rule(
        "metric IS NOT NULL AND (lowest > '-Infinity' AND highest < 'Infinity') IS NOT TRUE",
        "{metric} is not a finite number",
    ),
    "Speeds and times are above zero": _Rule(
        "better IS NOT NULL AND lowest = 0 AND floor = 0",
        "{metric} is {lowest:g}, so no work was measured",
    ),
    "No judged metric is negative": _Rule(
        "better IS NOT NULL AND lowest < 0 AND lowest > '-Infinity'",
        "{metric} is {lowest:g}, and nights are judged by ratios, which need values of zero or more; "
        'if that value is right, report it with the other sign and direction, or give it the unit "shown"',
    ),
    "Every result has a metric to judge": _Rule(
        "judged IS NOT TRUE",
        "it holds no metric that is better higher or lower",
    ),
    "No metric takes the fingerprint's name": _Rule(
        "metric = 'outputs' AND unit <> 'fingerprint'",
        "nightbench keeps the name {metric!r} for what a step returns; give that metric another name",
    ),
    "No result is from the future": _Rule(
        "started_at > now() + interval '1 day'",
        "it is dated {started_at}; check that machine's clock",
    ),
}
_WITHIN_BOUND = "Every series is within its limit"
_WITHIN_LIMITS = "Every metric is within the suite's own limits"


@dataclass(frozen=True)
class Alarms:
    """The regression suite's failing rows, by series."""

    over_bound: list[int]  # its statistic is not within the detector's limit
    breaches: dict[int, str]  # its value is outside the suite's own `limits`, and how


def check_quality(gate: Gate, results: int) -> dict[str, str]:
    """Check that many new results. Returns those that must not reach a baseline, each with the reason."""
    validation = gate.run(
        "quality",
        "SELECT * FROM nightbench.gate_results",
        [
            gxe.ExpectColumnUniqueValueCountToBeBetween(column="result", min_value=results, max_value=results),
            *(_no_rows(description, rule.violated_where) for description, rule in _QUALITY.items()),
        ],
    )
    return {
        row["result"]: _QUALITY[description].reason.format(**row)
        for description, rows in _failing_rows(validation).items()
        for row in rows
    }


def check_regressions(gate: Gate, run_number: int, points: int) -> Alarms:
    """Hold a run's points, of which there must be that many, to their limits."""
    validation = gate.run(
        "regression",
        f"SELECT * FROM nightbench.gate_points WHERE run_number = {run_number:d}",
        [
            gxe.ExpectTableRowCountToEqual(value=points),
            _no_rows(_WITHIN_BOUND, "judged AND (statistic <= bound AND bound < 'Infinity') IS NOT TRUE"),
            _no_rows(_WITHIN_LIMITS, "value < least_allowed OR value > most_allowed"),
        ],
    )
    rows = _failing_rows(validation)
    return Alarms(
        [row["series"] for row in rows.get(_WITHIN_BOUND, [])],
        {row["series"]: _breach(**row) for row in rows.get(_WITHIN_LIMITS, [])},
    )


def check_own(gate: Gate, case: str, run_number: int, series: list[int], wanted: Expectation) -> str | None:
    """Return how a user's expectation fails over these series, if it does. It may raise `ExpectationError`."""
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", wanted.type).lower()
    try:
        expectation = get_expectation_impl(kind).parse_obj(wanted.kwargs)
    except ExpectationNotFoundError:
        known = list_registered_expectation_implementations()
        raise ExpectationError(f"Great Expectations has no such type; {nearest(kind, known)}") from None
    except ValueError as error:
        raise ExpectationError(" ".join(str(error).split())) from None
    name = re.sub(r"[^\w-]+", "_", f"own-{len(gate.validations)}-{case[:60]}", flags=re.ASCII)
    among = ", ".join(f"{one:d}" for one in series)
    query = f"SELECT * FROM nightbench.gate_points WHERE run_number = {run_number:d} AND series IN ({among})"
    for failure in gate.run(name, query, [expectation]).failures:
        seen = failure.observed.get("partial_unexpected_list") or failure.observed.get("observed_value")
        subject = f" for {wanted.metric}" if wanted.metric else ""
        return f"{kind} failed{subject}: saw {seen}"
    return None


def _no_rows(description: str, condition: str) -> gxe.UnexpectedRowsExpectation:
    query = f"SELECT * FROM {{batch}} WHERE {condition}"
    return gxe.UnexpectedRowsExpectation(unexpected_rows_query=query, description=description)


def _failing_rows(validation: Validation) -> dict[str, list[dict]]:
    """Each failed expectation's rows. An empty batch passes those, so a count that is off is an error."""
    for failure in validation.failures:
        if not failure.rows:
            raise ExpectationError(f"the {validation.suite} suite did not see all that was stored: {failure.observed}")
    return {str(failure.expectation.description): failure.rows for failure in validation.failures}


def _breach(metric: str, unit: str, value: float, least_allowed: float | None, most_allowed: float, **_: object) -> str:
    shown = f"{metric} is {quantity(value, unit)}"
    if least_allowed is not None and value < least_allowed:
        return f"{shown}, under its limit of {quantity(least_allowed, unit)}"
    return f"{shown}, over its limit of {quantity(most_allowed, unit)}"
