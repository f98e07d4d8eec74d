"""What both workloads need before vLLM builds a model."""

import os
from typing import Any

import torch
from vllm import ModelRegistry
from vllm.platforms import current_platform

from ...worker.contract import Context, Unsupported
from ..torch import labels
from ..torch.runtime import DTYPES
from . import Vllm


def start(params: Vllm, context: Context, model: type) -> dict[str, Any]:
    """Returns the engine's arguments that follow from the common parameters."""
    if not context.gpus and (reason := params.needs_gpu()):
        raise Unsupported(reason)
    wanted = "cuda" if context.gpus else "cpu"
    if current_platform.device_type != wanted:
        raise Unsupported(f"this build of vLLM cannot use the {'GPU' if context.gpus else 'CPU'}")
    precision = "high" if params.precision == "tf32" else "highest"
    os.environ["VLLM_FLOAT32_MATMUL_PRECISION"] = precision  # for its workers
    os.environ["TRITON_F32_DEFAULT"] = "tf32" if params.precision == "tf32" else "ieee"  # its kernels default to TF32
    torch.set_float32_matmul_precision(precision)
    if context.gpus:
        labels.check_card(params.precision, torch.device("cuda", 0))
    # Given a name alone, vLLM would start another interpreter just to look at the class.
    ModelRegistry.register_model(model.__name__, model)
    return {"dtype": DTYPES[params.precision], "seed": params.seed, "skip_tokenizer_init": True}
