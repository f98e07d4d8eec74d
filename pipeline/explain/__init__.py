"""Why something got slower: what changed, where the time went, and which change did it. Nothing here runs anything."""

from pipeline.explain.changes import cause_key, machine_changes, software_changes, software_differs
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
    "software_differs",
]
