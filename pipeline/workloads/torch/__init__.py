"""The workloads on PyTorch. The host reads this file, so it imports no framework."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from .. import params
from ..builtin import Builtin, CaseTables
from ..params import SWITCH, Knob, require

_GROUPED_ALIGNMENT = 8  # torch's grouped products need rows of a multiple of 16 bytes.


@dataclass(frozen=True)
class Torch(params.Params):
    """What all workloads on torch take.

    List it last among a class's bases, or the defaults that it inherits would replace the workload's own.
    """

    compile: bool = False
    max_autotune: bool = False  # Inductor times several kernels for each matrix product, and keeps the fastest.
    cuda_graph: bool = False

    def check(self) -> None:
        if self.max_autotune:
            require(self.compile, "max_autotune: needs compile")
        if self.cuda_graph:
            require(self.ranks == 1, "cuda_graph: captures one rank only; use compile")
        super().check()

    def needs_gpu(self) -> str | None:
        if self.cuda_graph:
            return "a CUDA graph needs a GPU"
        if self.max_autotune:
            return "max_autotune needs a GPU"
        return super().needs_gpu()

    def knobs(self, gpus: int) -> list[Knob]:
        knobs = [*super().knobs(gpus), Knob("compile", SWITCH, compiles=(True,))]
        if gpus:
            knobs.append(Knob("max_autotune", SWITCH, compiles=(True,)))
        if gpus and self.ranks == 1:
            knobs.append(Knob("cuda_graph", SWITCH, recompiles=False))
        return knobs


@dataclass(frozen=True)
class Training(Torch):
    """What both training workloads take."""

    fused_attention: bool = False
    fused_optimizer: bool = False

    def check(self) -> None:
        # Any other optimizer makes the host wait to learn whether the gradients overflowed.
        if self.cuda_graph and self.precision == "fp16":
            require(self.fused_optimizer, "cuda_graph: fp16's loss scaling can be captured only with fused_optimizer")
        super().check()

    def knobs(self, gpus: int) -> list[Knob]:
        knobs = super().knobs(gpus)
        if gpus:  # A CPU's fused attention has no dropout.
            knobs.append(Knob("fused_attention", SWITCH))
        return [*knobs, Knob("fused_optimizer", SWITCH, recompiles=False)]


@dataclass(frozen=True)
class TrainStep(params.TrainStep, Training):
    REFUSED: ClassVar[dict[str, str]] = {"mode": "use compile and cuda_graph"}


@dataclass(frozen=True)
class Generate(params.Generate, Torch):
    static_cache: bool = False  # It is on by default with compile or cuda_graph, which need it.

    REFUSED: ClassVar[dict[str, str]] = {
        "pipeline_parallel": "use tensor_parallel",
        "micro_batch": "use tensor_parallel",
        "mode": "use compile and cuda_graph",
    }

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        needs_fixed_shapes = bool(declared.get("compile") or declared.get("cuda_graph"))
        return super().implied(declared) | {"static_cache": needs_fixed_shapes}

    def check(self) -> None:
        if self.compile or self.cuda_graph:
            require(self.static_cache, "static_cache: compile and cuda_graph need it")
        super().check()

    def knobs(self, gpus: int) -> list[Knob]:
        return [*super().knobs(gpus), Knob("static_cache", SWITCH)]


@dataclass(frozen=True)
class Moe(params.Moe, Torch):
    kernel: Literal["loop", "sorted", "grouped"] = "loop"

    def check(self) -> None:
        if self.cuda_graph:
            require(self.kernel == "grouped", 'cuda_graph: only kernel = "grouped" never waits for the device')
        if self.compile:
            require(self.kernel != "loop", 'compile: needs kernel = "sorted" or "grouped"')
        if self.kernel == "grouped":
            if self.compile:
                require(self.precision == "bf16", "compile: grouped products compile only in bf16")
            for name in ("hidden", "intermediate"):
                aligned = getattr(self, name) % _GROUPED_ALIGNMENT == 0
                require(aligned, f"{name}: grouped products need a multiple of {_GROUPED_ALIGNMENT}")
        super().check()

    def knobs(self, gpus: int) -> list[Knob]:
        knobs = [*super().knobs(gpus), Knob("kernel", ("loop", "sorted", "grouped"))]
        if self.scope != "mlp":
            knobs.append(Knob("attention", ("flash", "eager"), hungrier=True))
        return knobs


@dataclass(frozen=True)
class Pretrain(params.Pretrain, Training):
    fused_gemm_epilogue: bool = True  # As in torch's own Linear.
    masked_only: bool = False  # Predict words at the masked tokens alone. The loss is the same.

    def knobs(self, gpus: int) -> list[Knob]:
        return [*super().knobs(gpus), Knob("masked_only", (True, False), hungrier=True), *self.memory_knobs()]


# All four workloads preload the same modules, so that they share one fork server.
_PRELOAD = (
    "torch",
    "torch._dynamo",
    "transformers.models.bert.modeling_bert",
    "transformers.models.ernie.modeling_ernie",
    "transformers.models.gpt2.modeling_gpt2",
)
_VARIABLES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # With this, asking whether there is a GPU does not start CUDA, so the server can still fork after its imports.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}

BUILTINS = [
    Builtin("torch.train_step", TrainStep, _PRELOAD, env=_VARIABLES),
    Builtin("torch.generate", Generate, _PRELOAD, env=_VARIABLES),
    Builtin("torch.moe", Moe, _PRELOAD, env=_VARIABLES),
    Builtin("torch.pretrain", Pretrain, _PRELOAD, env=_VARIABLES),
]

_COMPILED = {"compile": True}
_CAPTURED = {"cuda_graph": True}


def cases(gpus: int) -> CaseTables:
    """Return this framework's part of the built-in suite. Without a GPU the catalog makes each case tiny."""
    if not gpus:
        # A compile takes a CPU a minute, so there is only one.
        return (
            _with_variants("train-ernie", "train_step", {}, compiled=_COMPILED, graph=_CAPTURED)
            | _with_variants("generate", "generate", {})
            | _with_variants("moe-mlp", "moe", {}, grouped={"kernel": "grouped"})
            | _with_variants("pretrain", "pretrain", {})
        )

    found: CaseTables = {}
    for name, model in {"ernie": "ernie-3.0-nano-zh", "bert": "bert-base-uncased", "gpt2": "gpt2-medium-en"}.items():
        found |= _with_variants(f"train-{name}", "train_step", {"model": model}, compiled=_COMPILED, graph=_CAPTURED)
    found |= _with_variants("generate", "generate", {"precision": "fp16"}, compiled=_COMPILED | _CAPTURED)

    grouped = _COMPILED | {"kernel": "grouped", "precision": "bf16"}
    grouped_and_flash = grouped | {"attention": "flash"}
    found |= _with_variants("moe-mlp", "moe", {}, grouped=grouped)
    found |= _with_variants("moe-layer", "moe", {"scope": "layer"}, grouped=grouped_and_flash)
    found |= _with_variants("moe-model", "moe", {"scope": "model", "layers": 4}, grouped=grouped_and_flash)

    fused = {"fused_attention": True, "fused_optimizer": True, "masked_only": True}
    found |= _with_variants("pretrain", "pretrain", {}, compiled=_COMPILED | fused)
    if gpus >= 2:
        found["torch-generate-tp2"] = {
            "workload": "torch.generate",
            "params": {"precision": "fp16", "tensor_parallel": 2},
            "gpus": 2,
            "speedup_over": "torch-generate",
        }
    return found


def _with_variants(name: str, workload: str, plain_params: dict[str, Any], **variants: dict[str, Any]) -> CaseTables:
    """Make a plain case, and for each variant a case whose speed-up over the plain one is tracked."""
    plain_name = f"torch-{name}"
    plain = {"workload": f"torch.{workload}", "params": plain_params}
    found: CaseTables = {plain_name: plain}
    for suffix, changes in variants.items():
        found[f"{plain_name}-{suffix}"] = plain | {"params": plain_params | changes, "speedup_over": plain_name}
    return found
