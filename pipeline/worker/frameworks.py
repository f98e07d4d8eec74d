"""What differs between frameworks. Each is used only if the workload itself has imported it."""

from __future__ import annotations

import atexit
import gc
import random
import resource
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

SEED = 42


def seed() -> None:
    random.seed(SEED)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(SEED)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(SEED)
    if paddle := sys.modules.get("paddle"):
        paddle.seed(SEED)


def torch_on_gpu() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def paddle_on_gpu() -> Any:
    paddle = sys.modules.get("paddle")
    return paddle if paddle and paddle.device.get_device().startswith("gpu") else None


def _torch_devices(torch: Any) -> list[int]:
    # Waiting on a card that was never used would open a context on it.
    count, current = torch.cuda.device_count(), torch.cuda.current_device()
    return [index for index in range(count) if index == current or torch.cuda.memory_reserved(index)]


def device_wait() -> Callable[[], object]:
    """A function that returns once the device has caught up."""
    if torch := torch_on_gpu():
        devices = _torch_devices(torch)
        return lambda: [torch.cuda.synchronize(index) for index in devices]
    if paddle := paddle_on_gpu():
        return paddle.device.synchronize
    return lambda: None


def peak_memory(gpus: int) -> float | None:
    """Of the fullest card, or of the process on a CPU. None where the card's memory is not a framework's."""
    if torch := torch_on_gpu():
        return max(map(torch.cuda.max_memory_allocated, _torch_devices(torch))) or None
    if paddle := paddle_on_gpu():
        return paddle.device.cuda.max_memory_allocated()
    return None if gpus else peak_host_memory()


def peak_host_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def host_memory() -> float:
    """The bytes of this process that are resident now."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize()


def device_memory() -> float:
    """The bytes that the framework's tensors take on the fullest card now."""
    if torch := torch_on_gpu():
        return max(map(torch.cuda.memory_allocated, _torch_devices(torch)))
    if paddle := paddle_on_gpu():
        return paddle.device.cuda.memory_allocated()
    return 0


def has_compiled() -> bool:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters["stats"]["unique_graphs"])


def has_cuda_graphs() -> bool:
    """Whether it has captured a CUDA graph. torch and Paddle name the class alike. vLLM keeps its own elsewhere."""
    kinds = set(map(type, gc.get_objects()))
    return "vllm" in sys.modules or any(kind.__name__ == "CUDAGraph" for kind in kinds)


def times_kernels() -> bool:
    """Whether the first steps choose kernels by timing them, in every process anew. Inductor keeps its choices."""
    if torch := torch_on_gpu():
        tunable = getattr(torch.cuda, "tunable", None)
        return bool(torch.backends.cudnn.benchmark or (tunable and tunable.is_enabled()) or _has_triton_tuned())
    if paddle := paddle_on_gpu():
        return any(paddle.get_flags(["FLAGS_cudnn_exhaustive_search", "FLAGS_use_autotune"]).values())
    return False


def _has_triton_tuned() -> bool:
    """Whether a function under `triton.autotune` has run."""
    autotuner = getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", None)
    if autotuner is None:
        return False
    namespaces = [vars(module) for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    # `isinstance` would run the code of lazy proxies.
    return any(type(value) is autotuner and value.cache for names in namespaces for value in list(names.values()))


def abandon_compile_workers() -> None:
    """Do not wait for Inductor's workers on exit, which takes seconds under the lease. The supervisor ends them."""
    if shut_down := getattr(sys.modules.get("torch._inductor.async_compile"), "shutdown_compile_workers", None):
        atexit.unregister(shut_down)


def switch_dropout_off() -> None:
    def unchanged(*args: Any, **named: Any) -> Any:
        return args[0] if args else named.get("input", named.get("x"))

    def without(function: Callable[..., Any], position: int, name: str) -> Callable[..., Any]:
        def call(*args: Any, **named: Any) -> Any:
            if len(args) > position:
                return function(*args[:position], 0.0, *args[position + 1 :], **named)
            return function(*args, **{**named, name: 0.0})

        return call

    for framework in filter(None, map(sys.modules.get, ("torch", "paddle"))):
        functional = framework.nn.functional
        for name in ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"):
            setattr(functional, name, unchanged)
        if attention := getattr(functional, "scaled_dot_product_attention", None):
            functional.scaled_dot_product_attention = without(attention, 4, "dropout_p")
    if torch := sys.modules.get("torch"):
        # This one draws its masks without passing through the names above.
        functional = torch.nn.functional
        functional.multi_head_attention_forward = without(functional.multi_head_attention_forward, 10, "dropout_p")
