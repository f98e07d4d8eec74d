"""The workloads on Paddle. This file is read by the host, so it imports no framework."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from .. import params
from ..builtin import Builtin
from ..params import HALF, SWITCH, Knob, require


@dataclass(frozen=True)
class Paddle(params.Params):
    """Stands last among the bases, or the defaults that it inherits would replace the workload's own."""

    def needs_gpu(self) -> str | None:
        return f"Paddle computes in {self.precision} only on a GPU" if self.precision != "fp32" else None


@dataclass(frozen=True)
class TrainStep(params.TrainStep, Paddle):
    mode: Literal["eager", "static", "cinn"] = "eager"
    deny_cinn_ops: str = ""  # operators that CINN must leave alone, separated by semicolons

    REFUSED: ClassVar[dict[str, str]] = dict.fromkeys(("compile", "cuda_graph"), 'use mode = "static" or "cinn"')

    def check(self) -> None:
        super().check()
        require(not self.deny_cinn_ops or self.mode == "cinn", 'deny_cinn_ops: needs mode = "cinn"')

    def needs_gpu(self) -> str | None:
        return "CINN needs a GPU" if self.mode == "cinn" else super().needs_gpu()

    def knobs(self, gpus: int) -> list[Knob]:
        modes = ("eager", "static", "cinn") if gpus else ("eager", "static")
        return [*super().knobs(gpus), Knob("mode", modes, compiles=modes[1:])]


@dataclass(frozen=True)
class Generate(params.Generate, Paddle):
    def needs_gpu(self) -> str | None:
        return "Paddle's tensor parallelism needs GPUs" if self.tensor_parallel > 1 else super().needs_gpu()

    def knobs(self, gpus: int) -> list[Knob]:
        sizes = tuple(size for size in range(1, self.batch_size + 1) if self.batch_size % size == 0)
        return [*super().knobs(gpus), *([Knob("micro_batch", sizes)] if self.pipeline_parallel > 1 else [])]


@dataclass(frozen=True)
class Pretrain(params.Pretrain, Paddle):
    fused_optimizer: bool = False  # DistributedFusedLamb

    @property
    def engine(self) -> Literal["executor", "to_static", "eager"]:
        # A static graph ignores recomputing, and skips the hooks by which stage 3 fetches each layer's weights.
        if self.recompute or self.sharding == 3:
            return "eager"
        return "to_static" if self.passes > 1 or self.ranks > 1 else "executor"

    def check(self) -> None:
        super().check()
        whole = self.sharding < 3 or self.optimizer != "lamb"
        require(whole, 'sharding: stage 3 cuts up the tensors whose norms LAMB needs; use optimizer = "adamw"')
        require(not self.fused_attention or self.precision in HALF, "fused_attention: needs precision fp16 or bf16")
        if self.fused_optimizer:
            require(self.optimizer == "lamb", 'fused_optimizer: needs optimizer = "lamb"')
            require(self.engine == "executor", "fused_optimizer: needs one rank, one pass and no recompute")
            require(self.precision != "bf16" and not self.pure_half, "fused_optimizer: has no bf16 and no pure_half")
            require(not self.fused_attention, "fused_optimizer: cannot go with fused_attention")

    def needs_gpu(self) -> str | None:
        if self.sharding > 1:
            return f"Paddle's sharding stage {self.sharding} needs GPUs"
        fused = [name for name in ("fused_gemm_epilogue", "fused_optimizer") if getattr(self, name)]
        return f"Paddle's {fused[0]} needs a GPU" if fused else super().needs_gpu()

    def knobs(self, gpus: int) -> list[Knob]:
        highest = 1 if not gpus else 2 if self.optimizer == "lamb" else 3
        memory = [
            knob._replace(values=tuple(range(highest, -1, -1))) if knob.name == "sharding" else knob
            for knob in self.memory_knobs()
        ]
        fused = [Knob("fused_attention", SWITCH), Knob("fused_gemm_epilogue", SWITCH)] if gpus else []
        return [*super().knobs(gpus), *fused, *memory]


def _builtin(name: str, kind: type[Paddle]) -> Builtin:
    # Paddle's GPU build starts CUDA as it is imported, and a fork cannot use that.
    no_driver = not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg"))
    return Builtin(f"paddle.{name}", kind, ("paddlenlp",), fork=no_driver, env={"HF_HUB_DISABLE_TELEMETRY": "1"})


BUILTINS = [_builtin("train_step", TrainStep), _builtin("generate", Generate), _builtin("pretrain", Pretrain)]


def cases(gpus: int) -> dict[str, dict[str, Any]]:
    """This framework's part of the built-in suite. Without a GPU the catalog makes each case tiny."""
    found: dict[str, dict[str, Any]] = {}
    models = {"ernie": "ernie-3.0-nano-zh", "bert": "bert-base-uncased", "gpt2": "gpt2-medium-en"}
    for name, model in list(models.items())[: None if gpus else 1]:
        eager = found[f"paddle-train-{name}"] = {"workload": "paddle.train_step", "params": {"model": model}}
        for mode in ("static", "cinn"):
            compiled = {"params": {"model": model, "mode": mode}, "speedup_over": f"paddle-train-{name}"}
            found[f"paddle-train-{name}-{mode}"] = eager | compiled
    half = {"precision": "fp16"} if gpus else {}
    found["paddle-generate"] = {"workload": "paddle.generate", "params": half}
    found["paddle-pretrain"] = {"workload": "paddle.pretrain"}
    if gpus >= 2:
        split = {"params": half | {"tensor_parallel": 2}, "gpus": 2, "speedup_over": "paddle-generate"}
        found["paddle-generate-tp2"] = found["paddle-generate"] | split
    return found
