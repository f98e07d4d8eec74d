"""The workloads on vLLM. This file is read by the host, so it imports no framework."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .. import params
from ..builtin import Builtin
from ..params import HALF, SWITCH, Knob, require


@dataclass(frozen=True)
class Vllm(params.Params):
    """Stands last among the bases, or the defaults that it inherits would replace the workload's own."""

    cpu_build: bool = False  # the case's environment holds vLLM built for CPUs, which the built-in one does not

    def needs_gpu(self) -> str | None:
        return super().needs_gpu() if self.cpu_build else "vLLM needs a GPU"


@dataclass(frozen=True)
class Generate(params.Generate, Vllm):
    compile: bool = True
    cuda_graph: bool = True
    prefix_cache: bool = False  # every step repeats its prompts, so with this only the first reads them

    TINY: ClassVar[dict[str, Any]] = params.Generate.TINY | {"compile": False, "cuda_graph": False}
    REFUSED: ClassVar[dict[str, str]] = {
        "micro_batch": "its scheduler forms the pipeline's batches",
        "static_cache": "its cache is always paged",
    }

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        return super().implied(declared) | {"micro_batch": declared.get("batch_size", cls.batch_size)}

    def needs_gpu(self) -> str | None:
        if self.pipeline_parallel > 1:  # its CPU build skips the trial run in which later stages make their buffers
            return "vLLM's pipeline parallelism needs GPUs"
        return super().needs_gpu() or ("a CUDA graph needs a GPU" if self.cuda_graph else None)

    def knobs(self, gpus: int) -> list[Knob]:
        own = [Knob("compile", SWITCH, compiles=(True,)), Knob("cuda_graph", SWITCH)]
        return [*super().knobs(gpus), *own] if gpus else []

    @property
    def ranks(self) -> int:
        return 1  # vLLM starts its own workers


@dataclass(frozen=True)
class Moe(params.Moe, Vllm):
    REFUSED: ClassVar[dict[str, str]] = dict.fromkeys(("kernel", "compile", "cuda_graph"), "use torch.moe")

    def check(self) -> None:
        super().check()
        require(self.attention == "eager" or self.precision in HALF, "attention: flash needs precision fp16 or bf16")

    def needs_gpu(self) -> str | None:
        return super().needs_gpu() or ("vLLM's flash attention needs a GPU" if self.attention == "flash" else None)

    def knobs(self, gpus: int) -> list[Knob]:
        attention = [Knob("attention", ("flash", "eager"), hungrier=True)] if gpus and self.scope != "mlp" else []
        return [*super().knobs(gpus), *attention]


_ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # The engine stays in the launch, where the profiler sees it and every step is batched alike.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # the lease has chosen the cores
}

BUILTINS = [Builtin("vllm.generate", Generate, fork=False, env=_ENV), Builtin("vllm.moe", Moe, fork=False, env=_ENV)]


def cases(gpus: int) -> dict[str, dict[str, Any]]:
    """This framework's part of the built-in suite. Without a GPU they are listed as unsupported."""
    half = {"precision": "fp16"}
    flash = half | {"attention": "flash"}
    found: dict[str, dict[str, Any]] = {
        "vllm-generate": {"workload": "vllm.generate", "params": half},
        "vllm-moe-mlp": {"workload": "vllm.moe"},
    }
    if gpus:
        found["vllm-moe-layer"] = {"workload": "vllm.moe", "params": flash | {"scope": "layer"}}
        found["vllm-moe-model"] = {"workload": "vllm.moe", "params": flash | {"scope": "model", "layers": 4}}
    if gpus >= 2:
        split = {"params": half | {"tensor_parallel": 2}, "gpus": 2, "speedup_over": "vllm-generate"}
        found["vllm-generate-tp2"] = found["vllm-generate"] | split
    return found
