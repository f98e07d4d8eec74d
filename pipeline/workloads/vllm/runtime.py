"""What both workloads need before vLLM builds a model."""

import os
from typing import Any

import torch
from vllm import ModelRegistry
from vllm.platforms import current_platform

from ...worker.contract import Context, Unsupported
from ..torch import labels
from ..torch.runtime import DTYPES, reset_peak_memory
from . import Vllm


def start(params: Vllm, context: Context, model: type) -> dict[str, Any]:
    """Check the device, set the precision, and return the engine's arguments that follow from the common parameters."""
    if not context.gpus and (reason := params.needs_gpu()):
        raise Unsupported(reason)
    device = device_of(context)
    if current_platform.device_type != device.type:
        raise Unsupported(f"this build of vLLM cannot use the {'GPU' if context.gpus else 'CPU'}")
    _set_fp32_precision(use_tf32=params.precision == "tf32")
    if context.gpus:
        labels.check_card(params.precision, device)
        reset_peak_memory(device)
    # Given a name alone, vLLM would start another interpreter just to look at the class.
    ModelRegistry.register_model(model.__name__, model)
    return {"dtype": DTYPES[params.precision], "seed": params.seed, "skip_tokenizer_init": True}


def device_of(context: Context) -> torch.device:
    return torch.device("cuda", 0) if context.gpus else torch.device("cpu")


def _set_fp32_precision(use_tf32: bool) -> None:
    """Choose how fp32 matrices are multiplied: in this process, in vLLM's workers, and in its Triton kernels."""
    precision = "high" if use_tf32 else "highest"
    torch.set_float32_matmul_precision(precision)
    os.environ["VLLM_FLOAT32_MATMUL_PRECISION"] = precision
    os.environ["TRITON_F32_DEFAULT"] = "tf32" if use_tf32 else "ieee"  # Triton's own default is TF32.
