"""The workloads on Paddle. The host reads this file, so it imports no framework."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar, Literal

from .. import params
from ..builtin import Builtin, CaseTables
from ..params import HALF_PRECISIONS, SWITCH, Knob, require


@dataclass(frozen=True)
class Paddle(params.Params):
    """What all workloads on Paddle take.

    List it last among a class's bases, or the defaults that it inherits would replace the workload's own.
    """

    def needs_gpu(self) -> str | None:
        return f"Paddle computes in {self.precision} only on a GPU" if self.precision != "fp32" else None


@dataclass(frozen=True)
class Compilable(Paddle):
    """What the workloads take that can run eagerly, as a static graph, or compiled by CINN."""

    mode: Literal["eager", "static", "cinn"] = "eager"
    deny_cinn_ops: str = ""  # Operators that CINN must leave alone, separated by semicolons.

    REFUSED: ClassVar[dict[str, str]] = dict.fromkeys(("compile", "cuda_graph"), 'use mode = "static" or "cinn"')

    def check(self) -> None:
        super().check()
        if self.deny_cinn_ops:
            require(self.mode == "cinn", 'deny_cinn_ops: needs mode = "cinn"')

    def needs_gpu(self) -> str | None:
        return "CINN needs a GPU" if self.mode == "cinn" else super().needs_gpu()

    def knobs(self, gpus: int) -> list[Knob]:
        knobs = super().knobs(gpus)
        if self.ranks == 1:
            compiled_modes = ("static", "cinn") if gpus else ("static",)
            knobs.append(Knob("mode", ("eager", *compiled_modes), compiles=compiled_modes))
        return knobs


@dataclass(frozen=True)
class TrainStep(params.TrainStep, Compilable):
    pass


@dataclass(frozen=True)
class Generate(params.Generate, Compilable):
    def check(self) -> None:
        super().check()
        if self.mode != "eager":
            require(self.ranks == 1, "mode: only one rank can decode with a static graph")
            require(self.new_tokens > 1, "mode: the first token is always made eagerly, so it needs new_tokens above 1")

    def needs_gpu(self) -> str | None:
        return "Paddle's tensor parallelism needs GPUs" if self.tensor_parallel > 1 else super().needs_gpu()

    def knobs(self, gpus: int) -> list[Knob]:
        knobs = super().knobs(gpus)
        if self.pipeline_parallel > 1:
            divisors = tuple(size for size in range(1, self.batch_size + 1) if self.batch_size % size == 0)
            knobs.append(Knob("micro_batch", divisors))
        return knobs


class Engine(Enum):
    """How Paddle runs a step of pre-training."""

    EXECUTOR = auto()  # One static program holds the whole step, with the optimizer.
    TO_STATIC = auto()  # A Python loop calls the model as a static graph.
    EAGER = auto()


@dataclass(frozen=True)
class Pretrain(params.Pretrain, Paddle):
    fused_optimizer: bool = False  # Only false can run. A suite may give both frameworks the same table.

    @property
    def engine(self) -> Engine:
        # A static graph ignores recomputing. It replaces the gradients that stage 2 has tied to its buckets, so they
        # would never be reduced. And it skips the hooks by which stage 3 fetches each layer's weights.
        if self.recompute or self.sharding >= 2:
            return Engine.EAGER
        # Paddle's static optimizers for gradient merge and for several ranks do not work under its new IR.
        if self.passes > 1 or self.ranks > 1:
            return Engine.TO_STATIC
        return Engine.EXECUTOR

    def check(self) -> None:
        super().check()
        if self.sharding == 3:
            require(
                self.optimizer != "lamb",
                'sharding: stage 3 cuts up the tensors whose norms LAMB needs; use optimizer = "adamw"',
            )
        if self.fused_attention:
            require(self.precision in HALF_PRECISIONS, "fused_attention: needs precision fp16 or bf16")

    def needs_gpu(self) -> str | None:
        if self.sharding >= 2:
            return f"Paddle's sharding stage {self.sharding} needs GPUs"
        if self.fused_gemm_epilogue:
            return "Paddle's fused_gemm_epilogue needs a GPU"
        return super().needs_gpu()

    def knobs(self, gpus: int) -> list[Knob]:
        if not gpus:
            return self.memory_knobs(highest_sharding=1)
        return [
            *super().knobs(gpus),
            Knob("fused_attention", SWITCH),
            Knob("fused_gemm_epilogue", SWITCH),
            *self.memory_knobs(highest_sharding=2 if self.optimizer == "lamb" else 3),
        ]


def _builtin(name: str, params_class: type[Paddle]) -> Builtin:
    # Paddle's GPU build starts CUDA as it is imported, and a forked process cannot use that. /dev/dxg is WSL's driver.
    has_driver = any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg"))
    variables = {"HF_HUB_DISABLE_TELEMETRY": "1"}
    return Builtin(f"paddle.{name}", params_class, preload=("paddlenlp",), fork=not has_driver, env=variables)


BUILTINS = [_builtin("train_step", TrainStep), _builtin("generate", Generate), _builtin("pretrain", Pretrain)]


def cases(gpus: int) -> CaseTables:
    """Return this framework's part of the built-in suite. Without a GPU the catalog makes each case tiny."""
    models = {"ernie": "ernie-3.0-nano-zh"}
    if gpus:
        models |= {"bert": "bert-base-uncased", "gpt2": "gpt2-medium-en"}

    found: CaseTables = {}
    for short_name, model in models.items():
        eager_case = f"paddle-train-{short_name}"
        found[eager_case] = {"workload": "paddle.train_step", "params": {"model": model}}
        for mode in ("static", "cinn"):
            found[f"{eager_case}-{mode}"] = {
                "workload": "paddle.train_step",
                "params": {"model": model, "mode": mode},
                "speedup_over": eager_case,
            }

    precision = {"precision": "fp16"} if gpus else {}
    found["paddle-generate"] = {"workload": "paddle.generate", "params": precision}
    found["paddle-pretrain"] = {"workload": "paddle.pretrain"}
    if gpus >= 2:
        found["paddle-generate-tp2"] = {
            "workload": "paddle.generate",
            "params": precision | {"tensor_parallel": 2},
            "gpus": 2,
            "speedup_over": "paddle-generate",
        }
    return found
