"""The parameters of the four workloads. A framework subclasses these to add its own, or to refuse one.

A parameter's annotation is also its check. A Literal lists the choices, and a number must be above 0 unless it is an
`IntOrZero` or a `FloatOrZero`. docs/workloads.md describes each parameter for users.
"""

from .base import HALF_PRECISIONS, OR_ZERO, SWITCH, Knob, ModelParams, Params, require
from .generate import Generate
from .moe import Moe
from .pretrain import Pretrain
from .train_step import TrainStep

__all__ = [
    "HALF_PRECISIONS",
    "OR_ZERO",
    "SWITCH",
    "Generate",
    "Knob",
    "ModelParams",
    "Moe",
    "Params",
    "Pretrain",
    "TrainStep",
    "require",
]
