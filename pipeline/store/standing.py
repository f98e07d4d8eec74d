"""The records that baselines are worked out from, and into. `incidents.standing` has the rules."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from pipeline.results import SPEED, Answer, Document, Estimate, PairNoise, Params, Result
from pipeline.results.paired import OutputsChange, PairedChange
from pipeline.results.result import Growing, Growth, MeasuredAlone, Repeatability
from pipeline.states import CaseKey


class MetricChange(Document):
    """A `PairedChange` without its pairs, and with its interval worked out."""

    answer: Answer
    estimate: Estimate
    low: float
    high: float
    noise: PairNoise
    threshold: float
    is_suspicious: bool = False
    is_resolved: bool = False
    is_follow_up: bool = False

    @classmethod
    def of(cls, change: PairedChange) -> Self:
        kept = {name: value for name, value in change if name != "pairs"}
        return cls(**kept, low=change.estimate.low, high=change.estimate.high)


class Observation(Document):
    """The little of a result that baselines follow from. It is kept apart, so that years of them are quick to read."""

    judged: list[str]  # its metrics that have a direction
    shown: list[str] = []  # its other metrics
    items: str | float | None = None
    repeatability: Repeatability = Repeatability.UNKNOWN
    long_launches: str = ""
    growth: list[Growth] = []
    alone: MeasuredAlone | None = None  # None: it took turns with its baseline, and the rest tells of that

    changes: dict[str, MetricChange] = {}  # of judged metrics
    median_step_change: float | None = None  # the log ratio of the two sides' `step_time`
    outputs: OutputsChange = OutputsChange.UNCHECKED
    left_out: list[str] = []
    had_earlier_params: bool = False  # both sides, since the baseline cannot run with tonight's
    baseline_judged: list[str] = []
    baseline_growth: list[Growing] = []

    @classmethod
    def of(cls, result: Result) -> Self | None:
        """None for a result that knew nothing of baselines, such as one of the first release."""
        if not result.pairing and not result.alone:
            return None
        judged, definition = _judged_metrics(result), result.software.definition
        observation = cls(
            judged=judged,
            shown=[name for name in result.metrics if name not in judged],
            items=definition.items if definition else None,
            repeatability=result.repeatability,
            long_launches=result.long_launches,
            growth=result.growth,
            alone=result.alone,
        )
        if not (pairing := result.pairing):
            return observation
        paired = result.as_paired
        step, baseline_step = paired.value("step_time") or 0, pairing.baseline.value("step_time") or 0
        has_steps = 0 < step < math.inf and 0 < baseline_step < math.inf
        only_with_earlier_params = set(_judged_metrics(paired)).difference(judged)
        return observation.but(
            changes=_judged_changes(pairing.changes, judged),
            median_step_change=math.log(step / baseline_step) if has_steps else None,
            outputs=pairing.outputs,
            left_out=pairing.left_out,
            had_earlier_params=pairing.candidate is not None,
            baseline_judged=[
                name for name in _judged_metrics(pairing.baseline) if name not in only_with_earlier_params
            ],
            baseline_growth=[finding.what for finding in pairing.baseline.growth],
        )

    @property
    def speed(self) -> MetricChange | None:
        return self.changes.get(SPEED)


def _judged_changes(changes: dict[str, PairedChange], judged: list[str]) -> dict[str, MetricChange]:
    """Return the changes of the judged metrics.

    A command's `SPEED` has no series of its own. So a loss in it, suspected or proven, makes suspects of the open
    metrics that lean its way. Once one of the command's own metrics shows a proven loss, that speaks for it.
    """
    kept = {name: MetricChange.of(change) for name, change in changes.items() if name in judged}
    if SPEED in judged or SPEED not in changes:
        return kept
    is_shown = any(change.answer in (Answer.SLOWER, Answer.STILL_SLOWER) for change in kept.values())
    if changes[SPEED].is_suspicious or (changes[SPEED].answer is Answer.SLOWER and not is_shown):
        for name, change in kept.items():
            if change.answer is Answer.OPEN and change.estimate.log_ratio > 0:
                kept[name] = change.but(is_suspicious=True)
    return kept


def _judged_metrics(result: Result) -> list[str]:
    reported = {name for launch in result.launches for name in launch.metrics}
    return [name for name, metric in result.metrics.items() if metric.better and name in reported]


class Version(Document):
    """The software that one stored result ran."""

    result: str
    software: str  # the id of its record
    items: str | float | None = None
    # By metric, what pairs have cleared or proven that it costs over the baseline. A loss is positive.
    log_ratios: dict[str, float] = {}


class Loss(Document):
    """A proven loss in one metric."""

    proven: Estimate  # a further loss is counted from here
    latest: MetricChange  # the last measurement of it


class Standing(Document):
    """A case's baseline, and what is known against it."""

    # Its `log_ratios` are those carried over from the baseline that it replaced. Usually there are none.
    baseline: Version
    cleared_against: str | None = None  # the software of an excluded baseline that this one was as fast as
    judged: Version  # the last that we stopped pairing: it was cleared or proven slower, or its follow-up ran out
    is_settled: bool = False  # a night that runs `judged` again need not take turns
    pending: Version | None = None  # a later one, on which more evidence is wanted
    pending_nights: int = 0
    is_unanswered: bool = False  # its series began with software that has not been able to take turns
    failed_nights: int = 0  # in a row, on which the baseline could not be run

    losses: dict[str, Loss] = {}
    unresolved: dict[str, MetricChange] = {}  # the answers that the latest turns left open
    outputs: OutputsChange = OutputsChange.SAME
    may_have_wrong_outputs: bool = False  # the baseline took over while the outputs were regressed
    noise: dict[str, PairNoise] = {}  # empty until it has taken turns
    is_noise_outdated: bool = False  # it is that of long launches, and the next turns have short ones
    accepted: dict[str, float] = {}  # the log ratio of the baseline to the first one, without the proven gains

    # As of its latest night.
    params: Params = {}
    items: str | float | None = None
    long_launches: str = ""
    has_short_history: bool = False  # its launches have become long, and its series have not started anew for that yet
    growth: list[Growth] = []
    expected_metrics: list[str] = []
    given_up_metrics: list[str] = []

    @property
    def suspicions(self) -> dict[str, MetricChange]:
        """The open answers that point at a loss."""
        return {metric: change for metric, change in self.unresolved.items() if change.is_suspicious}

    @property
    def latest(self) -> Version:
        """The last version whose ratio to the baseline was measured."""
        return self.pending or self.judged


class HeldTo(Document):
    """The baseline that a night was planned against. Its pairs say nothing of any other."""

    result: str
    software: str
    inherited: Standing | None = None  # where the case had none of its own yet


class Lineage(NamedTuple):
    """What has one baseline: a setting of a case, on one executor and one model of hardware, whatever its params."""

    case_name: str
    executor: str
    hardware: str
    tuned: str  # as Postgres writes its JSON

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.case_name, self.executor, "default" if self.tuned == "{}" else "tuned")


@dataclass(frozen=True)
class Night:
    """One sound result, with what the store knows of its circumstances."""

    result: str
    software: str
    params: Params
    observation: Observation
    held_to: HeldTo | None = None
    counts: bool = True  # its run is no trial, and is finished or is being judged
    is_excluded: bool = False
    is_held_to_excluded: bool = False  # the run that its baseline came from is excluded
    is_accepted: bool = False  # a person accepted the loss that pairs had proven by this night
    accepted_metrics: tuple[str, ...] = ()  # those whose level a person accepted, whatever proved their loss
    has_given_up: bool = False  # a person accepted that the metrics which it lacks are gone


class StoredNight(NamedTuple):
    lineage: Lineage
    run: str
    time: datetime
    series: dict[str, int]  # by metric
    night: Night
