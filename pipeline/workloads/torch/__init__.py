"""The workloads on PyTorch. This file is read by the host, so it imports no framework."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from .. import params
from ..builtin import Builtin
from ..params import SWITCH, Knob, require

_COMPILE = Knob("compile", SWITCH, compiles=(True,))
_CUDA_GRAPH = Knob("cuda_graph", SWITCH, recompiles=False)


@dataclass(frozen=True)
class Torch(params.Params):
    """Stands last among the bases, or the defaults that it inherits would replace the workload's own."""

    compile: bool = False
    cuda_graph: bool = False

    def needs_gpu(self) -> str | None:
        return "a CUDA graph needs a GPU" if self.cuda_graph else super().needs_gpu()

    def knobs(self, gpus: int) -> list[Knob]:
        graph = [_CUDA_GRAPH] if gpus and self.ranks == 1 else []
        return [*super().knobs(gpus), _COMPILE, *graph]

    def check(self) -> None:
        require(not self.cuda_graph or self.ranks == 1, "cuda_graph: captures one rank only; use compile")
        super().check()


@dataclass(frozen=True)
class Training(Torch):
    fused_attention: bool = False
    fused_optimizer: bool = False

    def check(self) -> None:
        waits = self.cuda_graph and self.precision == "fp16" and not self.fused_optimizer
        require(not waits, "cuda_graph: fp16's loss scaling can be captured only with fused_optimizer")
        super().check()

    def knobs(self, gpus: int) -> list[Knob]:
        attention = [Knob("fused_attention", SWITCH)] if gpus else []  # a CPU's fused kernel has no dropout
        return [*super().knobs(gpus), *attention, Knob("fused_optimizer", SWITCH, recompiles=False)]


@dataclass(frozen=True)
class TrainStep(params.TrainStep, Training):
    REFUSED: ClassVar[dict[str, str]] = {"mode": "use compile and cuda_graph"}


@dataclass(frozen=True)
class Generate(params.Generate, Torch):
    static_cache: bool = False  # on by default with compile or cuda_graph, which need it

    REFUSED: ClassVar[dict[str, str]] = dict.fromkeys(("pipeline_parallel", "micro_batch"), "use tensor_parallel")

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        return super().implied(declared) | {"static_cache": bool(declared.get("compile") or declared.get("cuda_graph"))}

    def check(self) -> None:
        require(
            self.static_cache or not (self.compile or self.cuda_graph), "static_cache: compile and cuda_graph need it"
        )
        super().check()

    def knobs(self, gpus: int) -> list[Knob]:
        return [*super().knobs(gpus), Knob("static_cache", SWITCH)]


@dataclass(frozen=True)
class Moe(params.Moe, Torch):
    kernel: Literal["loop", "sorted", "grouped"] = "loop"

    def check(self) -> None:
        grouped = self.kernel == "grouped"
        require(grouped or not self.cuda_graph, 'cuda_graph: only kernel = "grouped" never waits for the device')
        require(self.kernel != "loop" or not self.compile, 'compile: needs kernel = "sorted" or "grouped"')
        if grouped:
            require(not self.compile or self.precision == "bf16", "compile: grouped products compile only in bf16")
            for name in ("hidden", "intermediate"):
                require(getattr(self, name) % 8 == 0, f"{name}: grouped products need a multiple of 8")
        super().check()

    def knobs(self, gpus: int) -> list[Knob]:
        attention = [] if self.scope == "mlp" else [Knob("attention", ("flash", "eager"), hungrier=True)]
        return [*super().knobs(gpus), Knob("kernel", ("loop", "sorted", "grouped")), *attention]


@dataclass(frozen=True)
class Pretrain(params.Pretrain, Training):
    fused_gemm_epilogue: bool = True  # as torch's own Linear has it
    masked_only: bool = False  # predict at the masked tokens alone; the loss is the same

    def knobs(self, gpus: int) -> list[Knob]:
        return [*super().knobs(gpus), Knob("masked_only", (True, False), hungrier=True), *self.memory_knobs()]


def _builtin(name: str, kind: type[Torch]) -> Builtin:
    # One list for all four, so that they share a fork server.
    preload = ("torch", "torch._dynamo", *(f"transformers.models.{m}.modeling_{m}" for m in ("bert", "ernie", "gpt2")))
    # Asked through NVML whether there is a GPU, an import does not start CUDA, and so can be forked.
    env = {"HF_HUB_DISABLE_TELEMETRY": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    return Builtin(f"torch.{name}", kind, preload, env=env)


BUILTINS = [
    _builtin("train_step", TrainStep),
    _builtin("generate", Generate),
    _builtin("moe", Moe),
    _builtin("pretrain", Pretrain),
]


def cases(gpus: int) -> dict[str, dict[str, Any]]:
    """This framework's part of the built-in suite. Without a GPU the catalog makes each case tiny."""
    found: dict[str, dict[str, Any]] = {}

    def add(name: str, workload: str, base: dict[str, Any], **faster: dict[str, Any]) -> None:
        plain = found[f"torch-{name}"] = {"workload": f"torch.{workload}", "params": base}
        for mode, changes in faster.items():
            found[f"torch-{name}-{mode}"] = plain | {"params": base | changes, "speedup_over": f"torch-{name}"}

    compiled, graph = {"compile": True}, {"cuda_graph": True}
    if not gpus:  # a compile takes a CPU a minute, so there is only one
        add("train-ernie", "train_step", {}, compiled=compiled, graph=graph)
        add("generate", "generate", {})
        add("moe-mlp", "moe", {}, grouped={"kernel": "grouped"})
        add("pretrain", "pretrain", {})
        return found

    for name, model in {"ernie": "ernie-3.0-nano-zh", "bert": "bert-base-uncased", "gpt2": "gpt2-medium-en"}.items():
        add(f"train-{name}", "train_step", {"model": model}, compiled=compiled, graph=graph)
    add("generate", "generate", {"precision": "fp16"}, compiled=compiled | graph)
    grouped = compiled | {"kernel": "grouped", "precision": "bf16"}
    add("moe-mlp", "moe", {}, grouped=grouped)
    add("moe-layer", "moe", {"scope": "layer"}, grouped=grouped | {"attention": "flash"})
    add("moe-model", "moe", {"scope": "model", "layers": 4}, grouped=grouped | {"attention": "flash"})
    fused = dict.fromkeys(("fused_attention", "fused_optimizer", "masked_only"), True)
    add("pretrain", "pretrain", {}, compiled=compiled | fused)
    if gpus >= 2:
        add("generate-tp2", "generate", {"precision": "fp16", "tensor_parallel": 2})
        found["torch-generate-tp2"] |= {"gpus": 2, "speedup_over": "torch-generate"}
    return found
