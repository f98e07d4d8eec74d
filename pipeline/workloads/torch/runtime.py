"""The device, the ranks, and the two ways to make a function faster: compiling it and capturing it."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ...worker.contract import Context, Unsupported
from ..params import HALF_PRECISIONS
from . import Torch, labels

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def start(params: Torch, context: Context) -> torch.device:
    """Take this rank's device, set the precision, join the other ranks, and seed."""
    if not context.gpus and (reason := params.needs_gpu()):
        raise Unsupported(reason)
    if context.gpus:
        device = _start_gpu(params, context)
    else:
        device = torch.device("cpu")
        if params.size == "tiny":
            torch.set_num_threads(1)  # More threads would only wait for each other, and for long on a busy machine.
    if context.ranks > 1:
        _init_process_group(context, device)
    torch.manual_seed(params.seed)
    return device


def _start_gpu(params: Torch, context: Context) -> torch.device:
    if not torch.cuda.is_available():
        raise Unsupported(f"torch {torch.__version__} cannot use this machine's GPU")
    if context.gpus < context.local_ranks:
        raise Unsupported(f"{context.ranks} ranks need a GPU each; set gpus = {context.local_ranks}")
    device = torch.device("cuda", context.local_rank)
    torch.cuda.set_device(device)
    torch.backends.cuda.matmul.allow_tf32 = params.precision == "tf32"
    labels.check_card(params.precision, device)
    if params.max_autotune:
        labels.check_autotunes(device)
    return device


def _init_process_group(context: Context, device: torch.device) -> None:
    """Meet at a file, because torch's TCP store listens on every interface. Ranks on one node use only loopback."""
    if context.nodes == 1:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group(
        "nccl" if context.gpus else "gloo",
        store=dist.FileStore(str(context.scratch / "ranks"), context.ranks),
        rank=context.rank,
        world_size=context.ranks,
        timeout=timedelta(hours=24),  # The case's own time-out ends a rank that hangs.
        device_id=device if context.gpus else None,
    )


def synchronize(device: torch.device) -> None:
    """Wait until the device has done all the work that was queued."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def reset_peak_memory(device: torch.device) -> None:
    """Forget what building the model took. Weights are made whole and in fp32, and only then rounded or split."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def autocast(params: Torch, device: torch.device) -> torch.autocast:
    """Compute in the case's precision within the block."""
    enabled = params.precision in HALF_PRECISIONS
    dtype = DTYPES[params.precision] if enabled else None
    # The cache of cast weights cannot be captured, and it saves nothing where each weight is used once.
    return torch.autocast(device.type, dtype, enabled=enabled, cache_enabled=False)


def compiled(function: Callable[..., Any], params: Torch) -> Callable[..., Any]:
    """Compile a function as one graph, or fail. Left alone, torch would fall back to eager without a word."""

    def only_when_compiling(*args: Any) -> Any:
        if not torch.compiler.is_compiling():
            raise Unsupported("torch.compile is switched off here, and ran the model eagerly")
        return function(*args)

    # Plain "max-autotune" would also capture CUDA graphs, which is for `cuda_graph` to decide.
    mode = "max-autotune-no-cudagraphs" if params.max_autotune else None
    return torch.compile(only_when_compiling, fullgraph=True, dynamic=False, mode=mode)


class Captured:
    """A function of no arguments as a CUDA graph. Each call does its work exactly once, as the function would.

    What a call returns is overwritten by the next.
    """

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None
        self._result: Any = None

    def __call__(self) -> Any:
        if self._graph is None:
            return self._run_and_capture()
        self._graph.replay()
        return self._result

    def _run_and_capture(self) -> Any:
        # The function first runs for real, on the stream that will capture, so that all its lazy set-up is done.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            first_result = self._function()
        # Capturing only records the kernels, so the work is not done a second time.
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._result = self._function()
        return first_result
