"""What one night's standing against its baseline means for its verdict. `standing.advance` fills these records in."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.results.result import Growth
from pipeline.store.standing import MetricChange, Standing


@dataclass(frozen=True)
class Finding:
    """What turns with the baseline say of one metric, on this night or on an earlier one with the same software."""

    change: MetricChange | None = None  # None for outputs, and where the baseline's own software is back
    regressed: bool = False
    opened: bool = False
    worsened: bool = False
    recovered: bool = False
    improved: bool = False
    suspicious: bool = False  # it points at a loss that is not proven
    unresolved: bool = False  # it is open and points at none, so it gives a bound and leaves the verdict to history


class Remarks(NamedTuple):
    """The part of a `Review` that goes into the case's verdict."""

    missing: list[str]
    notes: list[str]
    unanswered: str


@dataclass
class Review:
    """Its tables are by metric, and its costs are log ratios."""

    findings: dict[str, Finding] = field(default_factory=dict)
    onset: int = 0  # how many nights ago tonight's software first ran, where it took that long to judge
    is_first: bool = False  # the standing was inherited tonight
    has_taken_turns: bool = False  # on this night or an earlier one
    before: Standing | None = None

    # For the history detector, which must not find again what pairs have measured.
    baseline_cost: dict[str, float] = field(default_factory=dict)  # of all that people have accepted
    software_cost: dict[str, float] = field(default_factory=dict)  # over the baseline, as far as cleared or proven
    gains: dict[str, float] = field(default_factory=dict)  # that moved the baseline tonight
    handed_over: dict[str, float] = field(default_factory=dict)  # the proven losses that history holds from tonight on
    unresolved: set[str] = field(default_factory=set)  # the metrics whose change pairs have left to history
    is_unjudged: bool = False  # the software may be new, and no pairs that count have measured it
    unanswered: str = ""  # why history cannot judge that software either, and what ends that
    restarted: set[str] = field(default_factory=set)  # the metrics that mean something else from tonight on
    awaits_turns: bool = False  # tonight was measured in another way than its history, which can therefore only suspect

    missing: list[str] = field(default_factory=list)  # judged metrics that have stopped arriving
    notes: list[str] = field(default_factory=list)
    new_growth: list[Growth] = field(default_factory=list)  # what the baseline does not show

    def unmeasured_loss(self, metric: str) -> float:
        """Return the cost of a proven loss that tonight's software is only assumed to have still, or else zero."""
        finding = self.findings.get(metric)
        return self.software_cost.get(metric, 0.0) if self.is_unjudged and finding and finding.regressed else 0.0
