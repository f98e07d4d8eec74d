"""What an explanation says. It is stored as JSON, and shown in views, pages and notifications."""

from typing import Literal

from pipeline.results import Document

ChangeKind = Literal["package", "revision", "file", "variable", "python", "host", "driver", "cuda", "cpu", "clock"]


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
    kind: Literal["kernel", "copy", "communication", "operator", "idle"]
    change: Literal["slower", "faster", "appeared", "vanished"]
    delta_ms: float
    before_ms: float
    after_ms: float
    calls_before: float  # for `idle`, the launches in that phase
    calls_after: float
    phase: str = ""
    kernel_before: str = ""  # the kernel that lost the most time
    kernel_after: str = ""  # the one that gained the most


class KernelDiff(Document):
    changed: bool
    summary: str  # one clause: where the time went
    before_ms: float  # one step
    after_ms: float
    split: dict[str, float]  # the change in ms, by kind; noise included
    causes: list[Cause]  # beyond noise, largest first
    warnings: list[str] = []


class Probe(Document):
    """One A/B of a search."""

    a: str
    b: str
    outcome: Literal["good", "bad", "unsure", "broken"]  # of B
    ratio: float | None = None  # above 1 is worse
    reason: str = ""


class Explanation(Document):
    conclusion: Literal["software", "machine", "undecided"]
    reason: str
    changes: list[Change] = []
    culprit: Culprit | None = None
    probes: list[Probe] = []
    kernels: KernelDiff | None = None
    gpu_seconds: float = 0
    what_changed: str = ""  # clauses for the incident's first sentence; empty where unknown
    where_time_went: str = ""
    reproduce: str = ""  # a shell command
