"""The parameters of the four workloads. A framework subclasses these to add its own, or to refuse one.

An annotation is the check: a Literal lists the choices, and a number must be above 0 unless it is `OrZero`.
"""

from .base import HALF, SWITCH, Knob, ModelParams, Params, require
from .generate import Generate
from .moe import Moe
from .pretrain import Pretrain
from .train_step import TrainStep

__all__ = ["HALF", "SWITCH", "Generate", "Knob", "ModelParams", "Moe", "Params", "Pretrain", "TrainStep", "require"]
