"""The parameters of `train_step`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..models import Shape
from .base import TRAINING_FLOPS_PER_FORWARD_FLOP, FloatOrZero, ModelParams


@dataclass(frozen=True)
class TrainStep(ModelParams):
    """One training step of two-class sequence classification."""

    model: Literal["ernie-3.0-nano-zh", "bert-base-uncased", "gpt2-medium-en"] = "ernie-3.0-nano-zh"
    batch_size: int = 1
    seq_len: int = 128
    learning_rate: float = 1e-4
    weight_decay: FloatOrZero = 0.01

    TINY: ClassVar[dict[str, Any]] = {"seq_len": 32}
    # The random token ids are below this, so that they lie in every model's vocabulary.
    IDS_BELOW: ClassVar[int] = 1000
    # The first loss scale is low enough that fp16 skips none of the first steps, whose outputs are compared.
    LOSS_SCALE: ClassVar[float] = 2.0**8

    def check(self) -> None:
        super().check()
        self.check_length("seq_len", self.seq_len)

    def flops(self, shape: Shape) -> float:
        """Count the operations of one step."""
        forward = shape.forward_flops(self.batch_size * self.seq_len, attended=self.seq_len)
        return TRAINING_FLOPS_PER_FORWARD_FLOP * forward
