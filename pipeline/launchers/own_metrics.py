"""The metrics that a user's function reports through `step.metrics`."""

import math

from pipeline.errors import nearest
from pipeline.faults import Fault, FaultKind
from pipeline.formats.model import SHOWN, Hints
from pipeline.formats.units import unit_in_name
from pipeline.launchers.metrics import Measured
from pipeline.results import METRICS, OUTPUTS, Metric, Result
from pipeline.suite import Case
from pipeline.worker.protocol import ReportAnswer

_MOST_METRICS, _LONGEST_NAME = 1000, 200
# A count of errors or an accuracy may well be zero, which the gate lets through only for a metric with a floor. This
# one is too small to hide a change.
_FLOOR = 1e-12


def read(case: Case, report: ReportAnswer) -> Measured:
    """Give each reported number its unit and direction, by the rules that a command's output follows."""
    if report.problem:
        raise _invalid(report.problem)
    if not report.own:
        return {}
    if len(report.own) > _MOST_METRICS:
        raise _invalid(f"it returned {len(report.own):,} metrics, and a case may have {_MOST_METRICS:,}")
    from pipeline.formats.meaning import meaning_of  # It brings in pandas, which most launches never need.

    measured: Measured = {}
    for spelled, value in report.own.items():
        if not spelled.strip() or not spelled.isprintable() or len(spelled) > _LONGEST_NAME:
            raise _invalid(f"{spelled[:40]!r} is no name for a metric: use 1 to {_LONGEST_NAME} printable characters")
        if not math.isfinite(value):
            raise Fault(f"step.metrics: {spelled} is {value}", FaultKind.NOT_FINITE)
        name, unit, scale, better = meaning_of(Hints(units=case.units), spelled)
        if name in METRICS or name == OUTPUTS or name in measured:
            raise _invalid(f"the case has a metric {name!r} already; give {spelled!r} another name")
        if not better:
            raise _invalid(_ask_for_unit(case, spelled, list(report.own)))
        metric = Metric.model_validate({"unit": unit, "better": None if better == SHOWN else better, "floor": _FLOOR})
        measured[name] = (value * scale, metric)
    return measured


def _ask_for_unit(case: Case, name: str, reported: list[str]) -> str:
    problem = f"nothing says which way {name!r} is better"
    if unused := [key for key in case.units if key not in reported]:
        problem += f" (`units` names {unused[0]!r}; {nearest(unused[0], reported)})"
    return f'{problem}; in the case\'s `units`, give it one such as "ms", "points:higher", "J:lower" or "shown"'


def require_named_metrics(case: Case, result: Result) -> None:
    """Raise a Fault if the case sets a unit or a `min_change` for a metric that it does not report."""
    unknown = [("min_change", name) for name in case.min_changes if name not in {*result.metrics, *METRICS}]
    if case.target.stepwise:  # a command's reader has checked its `units`
        reported = {name.lower() for name in result.metrics}
        for name in case.units:
            if reported.isdisjoint({name.lower(), unit_in_name(name).name.lower()}):
                unknown.append(("units", name))
    if unknown:
        key, name = unknown[0]
        problem = f"{key}: the case reports no metric {name!r}; {nearest(name, list(result.metrics))}"
        raise Fault(problem, FaultKind.BAD_OUTPUT)


def _invalid(problem: str) -> Fault:
    return Fault(f"step.metrics: {problem}", FaultKind.BAD_OUTPUT)
