"""Split transformers' GPT-2 over several ranks."""

from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def split_gpt2(model: Any, device: torch.device, ranks: int) -> None:
    """Leave each rank its share of the heads and of the feed-forward units."""
    mesh = init_device_mesh(device.type, (ranks,))
    # Queries, keys and values lie in one matrix. In this order, each rank's slice of it holds some of all three.
    outputs = torch.arange(3 * model.config.n_embd, device=device)
    outputs_by_rank = outputs.view(3, ranks, -1).transpose(0, 1).flatten()
    for block in model.transformer.h:
        block.attn.c_attn = _as_linear(block.attn.c_attn, outputs_by_rank)
        block.attn.c_proj = _as_linear(block.attn.c_proj)
        block.attn.split_size //= ranks
        block.mlp.c_fc = _as_linear(block.mlp.c_fc)
        block.mlp.c_proj = _as_linear(block.mlp.c_proj)
        styles = {"attn.c_attn": ColwiseParallel(), "mlp.c_fc": ColwiseParallel(), "*.c_proj": RowwiseParallel()}
        parallelize_module(block, mesh, styles)


def _as_linear(conv: Any, output_order: Any = slice(None)) -> nn.Linear:
    """Turn GPT-2's Conv1D into the Linear that torch knows how to split."""
    linear = nn.Linear(*conv.weight.shape, device="meta")
    linear.weight = nn.Parameter(conv.weight.T[output_order].contiguous(), requires_grad=False)
    linear.bias = nn.Parameter(conv.bias[output_order], requires_grad=False)
    return linear
