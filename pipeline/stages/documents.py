"""What the stages hand to each other."""

from datetime import datetime, timedelta

from pydantic import AwareDatetime

from pipeline.explain import Explanation
from pipeline.results import Baseline, Comparison, Document, Params, Result, Variant
from pipeline.results.software import Snapshot
from pipeline.states import CaseKey, Placement
from pipeline.suite import Case, Executor


def deadline(started_at: datetime, executor: Executor) -> datetime:
    """When work that began at this time must be over on this executor."""
    return started_at + timedelta(seconds=executor.window)


class PlannedJob(Document):
    """One variant of one case."""

    case: str
    executor: str
    tuned: Params = {}
    expected_seconds: float | None = None  # of GPU time, from earlier nights
    baselines: list[Baseline] = []  # one for each model of hardware that it has run on

    @property
    def variant(self) -> Variant:
        return "tuned" if self.tuned else "default"

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.case, self.executor, self.variant)


class NightOptions(Document):
    trial: bool = False  # give verdicts, but stay out of the history
    profile: bool = False  # keep a profiler trace of each case
    tune: bool = True  # tune the cases whose throughput dropped


class NightPlan(Document):
    run: str
    started_at: AwareDatetime  # from which each executor's window is counted
    jobs: list[PlannedJob]  # in the order in which to spend the window
    muted: list[Placement] = []  # as of the night's start, so that all stages agree however long it takes
    options: NightOptions = NightOptions()
    tip: Snapshot | None = None  # what tonight runs, where the suite has a `[checkout]`

    def deadline(self, executor: Executor) -> datetime:
        return deadline(self.started_at, executor)

    @property
    def revision(self) -> str | None:
        """The commit to run in place of the folder as it lies."""
        return self.tip.commit if self.tip else None

    @property
    def placements(self) -> set[Placement]:
        return {job.key.placement for job in self.jobs}


class Suspect(Document):
    """A case that the validate stage wants more GPU time spent on, for one or more of three reasons."""

    case: Case
    result: Result  # tonight's
    good: Result | None = None  # its baseline, or else the last before the change; imported history has none
    cleared: Result | None = None  # the last whose software was cleared against that baseline
    is_software_judged: bool = False  # pairs have measured tonight's software, so it needs no control run

    # 1. These metrics moved. Speed comes first, and each has the value that tonight's software should give.
    references: dict[str, float | None] = {}
    # 2. It is a tuned variant that may no longer beat its default.
    contest: bool = False
    # 3. This metric's loss is proven and has no cause yet: by tonight's pairs, or on a night that was cut short.
    unexplained: str | None = None
    pairs_are_control: bool = False  # tonight's own pairs say what a control run of `good` and `result` would

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.result.case, self.result.executor, self.result.variant)


class Investigation(Document):
    """What the confirm and explain stages found out about a suspect."""

    suspect: Suspect
    rerun: Result | None = None
    control: Comparison | None = None  # the last good software against tonight's
    contest: Comparison | None = None  # the default against the tuned variant
    explanation: Explanation | None = None
