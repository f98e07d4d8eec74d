"""What the parameters of every workload have in common."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from ..models import MODELS, Shape

IntOrZero = Annotated[int, "or zero"]
FloatOrZero = Annotated[float, "or zero"]

SWITCH = (False, True)
HALF = ("fp16", "bf16")


class Knob(NamedTuple):
    """A parameter that tuning may change, and what a search may assume of it. It never changes the work."""

    name: str
    values: tuple
    hungrier: bool = False  # each value needs at least the memory of the one before it
    compiles: tuple = ()  # the values that cost a compile
    recompiles: bool = True  # where a compile is on, changing this knob costs another
    changes_precision: bool = False


def require(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)


@dataclass(frozen=True)
class Params:
    size: Literal["full", "tiny"] = "full"
    seed: IntOrZero = 42
    precision: Literal["fp32", "tf32", "fp16", "bf16"] = "fp32"

    TINY: ClassVar[dict[str, Any]] = {}  # the defaults that size = "tiny" replaces
    REFUSED: ClassVar[dict[str, str]] = {}  # parameters that this framework cannot honour, and what to use instead

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        """The defaults that follow from what was declared."""
        return dict(cls.TINY) if declared.get("size") == "tiny" else {}

    def check(self) -> None:
        """Raise ValueError, starting with a parameter's name, for values that cannot go together."""

    def needs_gpu(self) -> str | None:
        """Why a CPU cannot run this, if that is known without starting the framework."""
        return "TF32 needs a GPU" if self.precision == "tf32" else None

    def knobs(self, gpus: int) -> list[Knob]:
        precisions = HALF if self.precision in HALF else ("fp32", "tf32", "bf16")
        return [Knob("precision", precisions, changes_precision=True)] if gpus else []

    @property
    def ranks(self) -> int:
        """How many processes the launcher starts."""
        return 1


@dataclass(frozen=True)
class ModelParams(Params):
    """A workload over one of MODELS."""

    model: str = ""
    weights: str = ""  # a hub name or a folder, whose own shape then holds; by default seeded and random

    @property
    def shape(self) -> Shape:
        return MODELS[self.model].tiny() if self.size == "tiny" else MODELS[self.model]

    def check_length(self, name: str, tokens: int) -> None:
        most = MODELS[self.model].positions
        require(self.weights or tokens <= most, f"{name}: {tokens} tokens are more than {self.model}'s {most}")
