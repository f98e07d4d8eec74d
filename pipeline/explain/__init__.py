"""Why something got slower: what changed, where the time went, and which change did it.

    explaining   the stage itself: software or machine, and then which change
    conclusion   what the control run says
    steps        the changes between two softwares, in a row
    search       the A/Bs along that row; `bisection` chooses them, and `effects` reads them
    changes      what differs between two records; `wording` puts it in words
    reproducing  the Reproduce command
    kernels      where the time went, with `places`, `replacements` and `kernel_summary`

What is imported here runs nothing.
"""

from pipeline.explain.changes import cause_key, machine_changes, software_changes
from pipeline.explain.documents import Blame, Cause, Change, Culprit, Explanation, KernelDiff, Probe
from pipeline.explain.kernels import diff_profiles

__all__ = [
    "Blame",
    "Cause",
    "Change",
    "Culprit",
    "Explanation",
    "KernelDiff",
    "Probe",
    "cause_key",
    "diff_profiles",
    "machine_changes",
    "software_changes",
]
