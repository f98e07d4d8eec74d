"""The device, the ranks, and the two ways to make a function faster: compiling it and capturing it."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ...worker.contract import Context, Unsupported
from . import Torch, labels

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def start(params: Torch, context: Context) -> torch.device:
    """Take this rank's device, meet the other ranks, and seed."""
    if not context.gpus and (reason := params.needs_gpu()):
        raise Unsupported(reason)
    if context.gpus and not torch.cuda.is_available():
        raise Unsupported(f"torch {torch.__version__} cannot use this machine's GPU")
    if 0 < context.gpus < context.ranks:
        raise Unsupported(f"{context.ranks} ranks need a GPU each; set gpus = {context.ranks}")
    device = torch.device("cuda", context.rank) if context.gpus else torch.device("cpu")
    if context.gpus:
        torch.cuda.set_device(device)
        torch.backends.cuda.matmul.allow_tf32 = params.precision == "tf32"
        labels.check_card(params.precision, device)
    elif params.size == "tiny":
        torch.set_num_threads(1)  # more would only wait for each other, and for long on a busy machine
    if context.ranks > 1:
        _meet(context, device)
    torch.manual_seed(params.seed)
    return device


def _meet(context: Context, device: torch.device) -> None:
    # A file, since torch's TCP store listens on every interface. The ranks' own sockets stay on loopback.
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group(
        "nccl" if context.gpus else "gloo",
        store=dist.FileStore(str(context.scratch / "ranks"), context.ranks),
        rank=context.rank,
        world_size=context.ranks,
        timeout=timedelta(hours=24),  # the case's own time-out ends a rank that hangs
        device_id=device if context.gpus else None,
    )


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def forget_peak(device: torch.device) -> None:
    """Weights are made in fp32 and then rounded, and that must not pass for the workload's peak memory."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def autocast(params: Torch, device: torch.device) -> torch.autocast:
    half = params.precision in ("fp16", "bf16")
    # Its cache of cast weights cannot be captured, and saves nothing where each weight is used once.
    return torch.autocast(device.type, DTYPES[params.precision] if half else None, enabled=half, cache_enabled=False)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """As one graph, or not at all: torch would otherwise fall back to eager without a word."""

    def traced(*args: Any) -> Any:
        if not torch.compiler.is_compiling():
            raise Unsupported("torch.compile is switched off here, and ran the model eagerly")
        return function(*args)

    return torch.compile(traced, fullgraph=True, dynamic=False)


class Captured:
    """A function of no arguments as a CUDA graph. Each call does its work exactly once, as the function would.

    What a call returns is overwritten by the next.
    """

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None
        self._result: Any = None

    def __call__(self) -> Any:
        if self._graph:
            self._graph.replay()
            return self._result
        # The first call runs for real, on the stream that will capture, so that all lazy set-up is behind us.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            first = self._function()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._result = self._function()
        return first
