"""Inference through MiniCPM's mixture of experts: the block, a decoder layer, or the whole model."""

import torch

from ...worker.contract import Context, Unsupported, Workload
from .. import reports
from . import Moe, labels, minicpm, runtime

_SCOPES = {"mlp": minicpm.Experts, "layer": minicpm.Layer, "model": minicpm.Model}


def build(params: Moe, context: Context) -> Workload:
    device = runtime.start(params, context)
    _check_kernels(params, device)
    module, inputs = parts(params, device, fixed_routes=context.checking)
    with labels.Operators() as seen:
        module(inputs[:1, :8])
    seen.check_precision(runtime.DTYPES[params.precision])
    seen.check_attention(params.attention == "flash")

    runtime.forget_peak(device)
    if params.compile:  # a model's layers are alike, so they share one compile
        for part in module.layers if isinstance(module, minicpm.Model) else [module]:
            part.forward = runtime.compiled(part.forward)

    def forward() -> torch.Tensor:
        return module(inputs)

    step = runtime.Captured(forward) if params.cuda_graph else forward
    return Workload(
        step=(lambda: spread(step())) if context.checking else step,
        items=params.batch_size * params.seq_len,
        precision=params.precision,
        flops=params.flops,
        compiles=params.compile or params.cuda_graph,
        report=lambda seconds: reports.export_moe(params, "torch", seconds),
    )


def parts(params: Moe, device: torch.device, fixed_routes: bool = False) -> tuple[torch.nn.Module, torch.Tensor]:
    """The module and its input."""
    size = (params.batch_size, params.seq_len)
    with device:
        module = _SCOPES[params.scope](params, fixed_routes)
        if params.scope == "model":
            return module, torch.randint(params.vocab, size)
        return module, minicpm.random(params, *size, params.hidden, scale=1)


def spread(output: torch.Tensor) -> torch.Tensor:
    """Single numbers from all over the output. They lie around 0, where a relative tolerance means nothing, so they
    are lifted by a few times their typical size: rounding then passes, and a token sent astray does not."""
    output = output.flatten(0, 1).float()
    picks = torch.arange(32, device=output.device)
    return output[picks * len(output) // 32, picks * 37 % output.shape[1]] + 4 * output.std()


def _check_kernels(params: Moe, device: torch.device) -> None:
    if device.type == "cpu":
        return
    generation = torch.cuda.get_device_capability(device)[0]
    if params.kernel == "grouped" and (params.precision != "bf16" or generation not in (9, 10)):
        raise Unsupported('torch groups products only in bf16 on Hopper and Blackwell; use kernel = "sorted"')
    if params.attention == "flash" and (params.precision not in ("fp16", "bf16") or generation < 8):
        raise Unsupported("flash attention needs fp16 or bf16, on Ampere or later")
