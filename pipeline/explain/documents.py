"""What an explanation says. It is stored as JSON, and shown in views, pages and notifications."""

from enum import StrEnum
from typing import Literal

from pipeline.results import Document

ChangeKind = Literal[
    "revision",  # of the `source`, or of the repository that holds the suite
    "file",
    "files",  # any of the user's files, where they are not listed
    "case",  # a line of the case
    "package",
    "python",
    "image",
    "variable",
    "data",  # a file that is in no snapshot
    "host",
    "driver",
    "cuda",
    "cpu",
    "clock",
]

REPOSITORY = "repository"  # the name of a revision of the user's own files; the other is "source"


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

    commit: str = ""  # the one that brought the change, if that is known
    subject: str = ""  # these four describe that commit
    author: str = ""
    files: list[str] = []
    link: str = ""  # its page on GitHub or GitLab
    lines: list[Change] = []  # what came with it: a commit's lines of the case, or an image's packages
    uncommitted: bool = False  # it is a file whose change is in no commit
    checked: bool = False  # an A/B of this change alone showed the regression
    untested: list[str] = []  # its neighbours that could not be built or told apart, and may be to blame instead

    @property
    def identity(self) -> str:
        """Equal for the culprits of different cases and nights that are the same change."""
        if self.kind == "revision":
            return f"commit:{self.after}"
        return f"{self.kind}:{self.name}={self.after}"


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

    @property
    def changed_operations(self) -> list[str]:
        """What now runs in another way, the clearest first: operations, and phases in which the device idles longer.

        An operation that only takes longer on the same kernel is not among them.
        """
        names = [name for replacement in self.replacements for name in (*replacement.old, *replacement.new)]
        for cause in self.causes:
            came_or_went = cause.change in (CauseChange.APPEARED, CauseChange.VANISHED)
            if cause.kind is CauseKind.IDLE:
                names += [cause.phase] if cause.phase and cause.delta_ms > 0 else []
            elif came_or_went or (cause.kernel_before and cause.kernel_after):
                names.append(cause.name)
        return list(dict.fromkeys(names))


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
