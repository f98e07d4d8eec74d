"""The workloads on vLLM. The host reads this file, so it imports no framework."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .. import params
from ..builtin import Builtin, CaseTables
from ..params import HALF_PRECISIONS, SWITCH, Knob, require


@dataclass(frozen=True)
class Vllm(params.Params):
    """What all workloads on vLLM take.

    List it last among a class's bases, or the defaults that it inherits would replace the workload's own.
    """

    # The case's environment holds vLLM built for CPUs. The built-in environment does not.
    cpu_build: bool = False

    def needs_gpu(self) -> str | None:
        return super().needs_gpu() if self.cpu_build else "vLLM needs a GPU"


@dataclass(frozen=True)
class Generate(params.Generate, Vllm):
    compile: bool = True
    cuda_graph: bool = True
    # Every step repeats its prompts, so with the prefix cache only the first step reads them.
    prefix_cache: bool = False

    TINY: ClassVar[dict[str, Any]] = params.Generate.TINY | {"compile": False, "cuda_graph": False}
    REFUSED: ClassVar[dict[str, str]] = {
        "micro_batch": "its scheduler forms the pipeline's batches",
        "static_cache": "its cache is always paged",
    }

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        return super().implied(declared) | {"micro_batch": declared.get("batch_size", cls.batch_size)}

    def needs_gpu(self) -> str | None:
        # vLLM's CPU build skips the trial run in which the later stages of a pipeline make their buffers.
        if self.pipeline_parallel > 1:
            return "vLLM's pipeline parallelism needs GPUs"
        if reason := super().needs_gpu():
            return reason
        return "a CUDA graph needs a GPU" if self.cuda_graph else None

    def knobs(self, gpus: int) -> list[Knob]:
        if not gpus:
            return []
        return [*super().knobs(gpus), Knob("compile", SWITCH, compiles=(True,)), Knob("cuda_graph", SWITCH)]

    @property
    def ranks(self) -> int:
        """Always one, because vLLM starts its own workers."""
        return 1


@dataclass(frozen=True)
class Moe(params.Moe, Vllm):
    REFUSED: ClassVar[dict[str, str]] = dict.fromkeys(("kernel", "compile", "cuda_graph"), "use torch.moe")

    def check(self) -> None:
        super().check()
        if self.attention == "flash":
            require(self.precision in HALF_PRECISIONS, "attention: flash needs precision fp16 or bf16")

    def needs_gpu(self) -> str | None:
        if reason := super().needs_gpu():
            return reason
        return "vLLM's flash attention needs a GPU" if self.attention == "flash" else None

    def knobs(self, gpus: int) -> list[Knob]:
        knobs = super().knobs(gpus)
        if gpus and self.scope != "mlp":
            knobs.append(Knob("attention", ("flash", "eager"), hungrier=True))
        return knobs


_VARIABLES = {
    # Nothing leaves the machine, and the workers listen on loopback alone.
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # FlashInfer builds these kernels with nvcc on first use, and a host that has only the driver has no nvcc.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
    # The engine stays in the launch, where the profiler sees it and every step is batched alike.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    # The lease has already chosen the cores.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}

BUILTINS = [
    Builtin("vllm.generate", Generate, fork=False, env=_VARIABLES),
    Builtin("vllm.moe", Moe, fork=False, env=_VARIABLES),
]


def cases(gpus: int) -> CaseTables:
    """Return this framework's part of the built-in suite. Without a GPU its cases are listed as unsupported."""
    half = {"precision": "fp16"}
    found: CaseTables = {
        "vllm-generate": {"workload": "vllm.generate", "params": half},
        "vllm-moe-mlp": {"workload": "vllm.moe"},
    }
    if gpus:
        flash = half | {"attention": "flash"}
        found["vllm-moe-layer"] = {"workload": "vllm.moe", "params": flash | {"scope": "layer"}}
        found["vllm-moe-model"] = {"workload": "vllm.moe", "params": flash | {"scope": "model", "layers": 4}}
    if gpus >= 2:
        found["vllm-generate-tp2"] = {
            "workload": "vllm.generate",
            "params": half | {"tensor_parallel": 2},
            "gpus": 2,
            "speedup_over": "vllm-generate",
        }
    return found
