"""What the parameters of every workload have in common."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from ..models import MODEL_TYPES, MODELS, Shape

OR_ZERO = "or zero"
IntOrZero = Annotated[int, OR_ZERO]
FloatOrZero = Annotated[float, OR_ZERO]
Precision = Literal["fp32", "tf32", "fp16", "bf16"]

SWITCH = (False, True)
HALF_PRECISIONS = ("fp16", "bf16")
# The backward pass costs about twice the operations of the forward pass.
TRAINING_FLOPS_PER_FORWARD_FLOP = 3


class Knob(NamedTuple):
    """A parameter that tuning may change, and what a search may assume of it. It never changes the work."""

    name: str
    values: tuple
    hungrier: bool = False  # Each value needs at least as much memory as the one before it.
    compiles: tuple = ()  # The values that cost a compile.
    recompiles: bool = True  # Where a compile is on, changing this knob costs another.
    changes_precision: bool = False


def require(condition: object, message: str) -> None:
    """Raise a ValueError unless the condition holds. The message starts with the name of the parameter at fault."""
    if not condition:
        raise ValueError(message)


@dataclass(frozen=True)
class Params:
    size: Literal["full", "tiny"] = "full"
    seed: IntOrZero = 42
    precision: Precision = "fp32"

    # The defaults that size = "tiny" replaces.
    TINY: ClassVar[dict[str, Any]] = {}
    # Parameters of other frameworks that this one cannot honour, each with advice for the user.
    REFUSED: ClassVar[dict[str, str]] = {}

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        """Return the defaults that follow from what was declared."""
        return dict(cls.TINY) if declared.get("size") == "tiny" else {}

    def check(self) -> None:
        """Raise a ValueError for values that cannot go together."""

    def needs_gpu(self) -> str | None:
        """Return why a CPU cannot run this, if that is known without starting the framework."""
        return "TF32 needs a GPU" if self.precision == "tf32" else None

    def knobs(self, gpus: int) -> list[Knob]:
        """Return what tuning may change on that many GPUs."""
        if not gpus:
            return []
        precisions = HALF_PRECISIONS if self.precision in HALF_PRECISIONS else ("fp32", "tf32", "bf16")
        return [Knob("precision", precisions, changes_precision=True)]

    @property
    def ranks(self) -> int:
        """How many processes the launcher starts."""
        return 1


@dataclass(frozen=True)
class ModelParams(Params):
    """The parameters of a workload that runs one of MODELS."""

    model: str = ""
    # A hub name or a folder, whose own shape then holds. Without it the weights are seeded and random.
    weights: str = ""

    @property
    def shape(self) -> Shape:
        """The shape of the model with random weights."""
        return MODELS[self.model].tiny() if self.size == "tiny" else MODELS[self.model]

    def check_length(self, parameter: str, tokens: int) -> None:
        """Refuse a sequence that is too long. Real weights have their own limit, which only the launch can read."""
        if not self.weights:
            most = MODELS[self.model].positions
            require(tokens <= most, f"{parameter}: {tokens} tokens are more than {self.model}'s {most}")

    def check_family(self, model_type: str) -> None:
        """Refuse real weights whose configuration names another kind of model."""
        family = self.shape.family
        same_family = model_type in (MODEL_TYPES[family], family)  # PaddleNLP calls GPT-2 "gpt".
        require(same_family, f"weights: {self.weights} holds a {model_type} model, which {self.model} is not")
