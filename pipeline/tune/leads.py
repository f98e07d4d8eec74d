"""Follow an incident's leads: try first the knobs that act on what its kernel diff shows to have changed."""

import re
from typing import NamedTuple

from pipeline.results import Params
from pipeline.tune.space import Space, value_key
from pipeline.tune.survey import ATTENTION, CONVOLUTION, MATRIX_PRODUCT

MOST_LEADS = 4  # These trials are not weighed against their cost, so a wrong lead must not take the budget.


class _Subject(NamedTuple):
    """A part of a step. Knobs are matched by name, so that a user's own `attn_impl` or `num_workers` is found too."""

    operations: re.Pattern[str]
    knobs: str  # a regular expression


_SUBJECTS = [
    _Subject(ATTENTION, "attention|attn|sdpa|flash"),
    _Subject(MATRIX_PRODUCT, "tf32|blas|gemm|matmul|precision|dtype|autotune"),
    _Subject(CONVOLUTION, "cudnn|tf32|channels_last|memory_format|layout"),
    _Subject(re.compile("optimiz|adam|foreach", re.I), "optimizer|foreach|^fused$"),
    _Subject(re.compile("dataloader", re.I), "workers|prefetch|pin_memory|threads"),
]


def first_settings(space: Space, present: Params, changed_operations: list[str]) -> list[Params]:
    """The settings to try first. Each differs from the present one in one knob that acts on a changed operation."""
    settings: list[Params] = []
    for name in _knobs_acting_on(changed_operations, [knob.name for knob in space.knobs]):
        [knob] = [knob for knob in space.knobs if knob.name == name]
        others = [value for value in knob.values if value_key(value) != value_key(present[name])]
        settings += [present | {name: value} for value in others]
    possible = [setting for setting in settings if (point := space.point(setting)) and space.allows(point)]
    return possible[:MOST_LEADS]


def _knobs_acting_on(operations: list[str], knobs: list[str]) -> list[str]:
    """Those of the knobs that act on these operations, in the order of the operations."""
    subjects = [subject for operation in operations for subject in _SUBJECTS if subject.operations.search(operation)]
    acting = [knob for subject in subjects for knob in knobs if re.search(subject.knobs, knob, re.I)]
    return list(dict.fromkeys(acting))
