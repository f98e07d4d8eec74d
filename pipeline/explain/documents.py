"""What an explanation says. It is stored as JSON, and shown in views, pages and notifications."""

from enum import StrEnum
from typing import Literal

from pipeline.results import Document

ChangeKind = Literal["package", "revision", "file", "variable", "python", "host", "driver", "cuda", "cpu", "clock"]


class Blame(StrEnum):
    SOFTWARE = "software"
    MACHINE = "machine"
    UNDECIDED = "undecided"


class ProbeOutcome(StrEnum):
    GOOD = "good"
    BAD = "bad"  # it has the regression
    UNSURE = "unsure"  # too noisy to tell
    BROKEN = "broken"  # it did not build or run


class CauseKind(StrEnum):
    KERNEL = "kernel"
    COPY = "copy"
    COMMUNICATION = "communication"
    OPERATOR = "operator"  # on a CPU
    IDLE = "idle"


class CauseChange(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    APPEARED = "appeared"
    VANISHED = "vanished"


class Change(Document):
    """One recorded difference between the last good night and tonight. An empty side means that it was absent."""

    kind: ChangeKind
    name: str
    before: str
    after: str


class Culprit(Change):
    """The one change that brings the regression. For a revision, `after` is the first bad commit."""

    subject: str = ""  # of the commit
    checked: bool = False  # an A/B of this change alone showed the regression
    untested: list[str] = []  # its neighbours that could not be built or told apart, and may be to blame instead


class Cause(Document):
    """A part of one step whose time changed."""

    name: str  # the operator; the kernel, where no operator launched it; or where the device idled
    kind: CauseKind
    change: CauseChange
    delta_ms: float
    before_ms: float
    after_ms: float
    calls_before: float  # for `idle`, the launches in that phase
    calls_after: float
    phase: str = ""
    kernel_before: str = ""  # the kernel that lost the most time
    kernel_after: str = ""  # the one that gained the most
    where: str = ""  # the module or source line that holds most of the change, if one does
    shape_before: str = ""  # of that module's input
    shape_after: str = ""


class Replacement(Document):
    """Operations that one part of the model no longer runs, and those that it runs in their place."""

    where: list[str]  # modules or source lines; empty if the profiles do not say
    old: list[str]
    new: list[str]
    delta_ms: float  # of all the operations there whose number of calls changed


class KernelDiff(Document):
    """How one step's time differs between two profiles."""

    changed: bool
    summary: str  # one clause: where the time went
    before_ms: float  # one step
    after_ms: float
    split: dict[str, float]  # the change in ms, by kind; noise included
    causes: list[Cause]  # beyond noise, largest first
    replacements: list[Replacement] = []  # largest first
    warnings: list[str] = []


class Probe(Document):
    """One A/B of a bisection."""

    a: str
    b: str
    outcome: ProbeOutcome  # of B
    ratio: float | None = None  # above 1 is worse
    reason: str = ""


class Explanation(Document):
    """Why one case regressed."""

    conclusion: Blame
    reason: str
    changes: list[Change] = []
    culprit: Culprit | None = None
    probes: list[Probe] = []
    kernels: KernelDiff | None = None
    gpu_seconds: float = 0
    what_changed: str = ""  # clauses for the incident's first sentence; empty where unknown
    where_time_went: str = ""
    reproduce: str = ""  # a shell command
