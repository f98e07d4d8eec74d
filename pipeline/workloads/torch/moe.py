"""Inference through MiniCPM's mixture of experts: the block, a decoder layer, or the whole model."""

from typing import Any

import torch

from ...worker.contract import Context, Unsupported, Workload
from .. import reports
from ..params import HALF_PRECISIONS
from . import Moe, labels, minicpm, runtime

_SCOPES = {"mlp": minicpm.Experts, "layer": minicpm.Layer, "model": minicpm.Model}
_AMPERE, _HOPPER, _BLACKWELL = 8, 9, 10  # The major numbers of their compute capabilities.

_SAMPLED_OUTPUTS = 32
_COLUMN_STRIDE = 37  # A prime, so that the samples fall in different columns.
_LIFT_IN_STDS = 4  # This takes nearly all values well clear of 0.


def build(params: Moe, context: Context) -> Workload:
    device = runtime.start(params, context)
    if context.gpus:
        _check_card_has_kernels(params, device)
    module, inputs = make_module_and_input(params, device, fixed_routes=context.checking)
    with labels.OperatorLog() as operators:
        module(inputs[:1, :8])
    operators.check_precision(runtime.DTYPES[params.precision])
    if params.attention == "flash":
        operators.check_fused_attention()

    runtime.reset_peak_memory(device)
    if params.compile:
        # A model's layers are alike, so one by one they share a single compile.
        parts = module.layers if isinstance(module, minicpm.Model) else [module]
        for part in parts:
            part.forward = runtime.compiled(part.forward, params)

    def forward() -> torch.Tensor:
        return module(inputs)

    step = runtime.Captured(forward) if params.cuda_graph else forward
    return Workload(
        step=(lambda: sample_output(step())) if context.checking else step,
        items=params.batch_size * params.seq_len,
        precision=params.precision,
        flops=params.flops,
        compiles=params.compile or params.cuda_graph,
        report=lambda seconds: reports.export_moe(params, "torch", seconds),
    )


def make_module_and_input(
    params: Any, device: torch.device, fixed_routes: bool = False
) -> tuple[torch.nn.Module, torch.Tensor]:
    """Make the module of the case's scope, and its random input. `vllm.moe` takes its weights from here too."""
    size = (params.batch_size, params.seq_len)
    with device:
        module = _SCOPES[params.scope](params, fixed_routes)
        if params.scope == "model":
            return module, torch.randint(params.vocab, size)
        return module, minicpm.random_tensor(params, *size, params.hidden, std=1)


def sample_output(output: torch.Tensor) -> torch.Tensor:
    """Pick single numbers from all over the output, as the outputs that get compared.

    They lie around 0, where a relative tolerance means nothing, so they are lifted by a few times their typical size.
    Rounding then passes, and a token that went to the wrong expert does not.
    """
    by_token = output.flatten(0, 1).float()
    tokens, width = by_token.shape
    samples = torch.arange(_SAMPLED_OUTPUTS, device=output.device)
    rows = samples * tokens // _SAMPLED_OUTPUTS
    columns = samples * _COLUMN_STRIDE % width
    return by_token[rows, columns] + _LIFT_IN_STDS * by_token.std()


def _check_card_has_kernels(params: Moe, device: torch.device) -> None:
    architecture, _ = torch.cuda.get_device_capability(device)
    can_group = params.precision == "bf16" and architecture in (_HOPPER, _BLACKWELL)
    if params.kernel == "grouped" and not can_group:
        raise Unsupported('torch groups products only in bf16 on Hopper and Blackwell; use kernel = "sorted"')
    has_flash = params.precision in HALF_PRECISIONS and architecture >= _AMPERE
    if params.attention == "flash" and not has_flash:
        raise Unsupported("flash attention needs fp16 or bf16, on Ampere or later")
