"""LAMB, and a measure of how far training has moved the weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from . import Training


def adam_options(params: Training) -> dict[str, Any]:
    """Return AdamW's options for the case. With `fused=False` torch would also give up its foreach kernels."""
    return {"fused": params.fused_optimizer or None, "capturable": params.cuda_graph}


def local_parts(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """Return this rank's shard of each tensor, or the tensor itself where it is not sharded."""
    return [tensor.to_local() if isinstance(tensor, DTensor) else tensor for tensor in tensors]


def _norms(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Return the norm of each whole tensor, even where this rank holds only a shard of it."""
    local_norms = torch.stack(torch._foreach_norm(local_parts(tensors)))
    if not isinstance(tensors[0], DTensor):
        return local_norms
    squares = local_norms.square()
    torch.distributed.all_reduce(squares)
    return squares.sqrt()


class Lamb(torch.optim.AdamW):
    """LAMB (You et al., 2019): AdamW whose step is rescaled for each tensor, to `rate` times the tensor's norm.

    That holds for the parameter groups that have a `rate`. Their `lr` must be 1, so that AdamW's own kernels, fused
    or not, move each weight by the bare direction. A step that loss scaling skips moves nothing, and stays skipped.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        groups = [group for group in self.param_groups if "rate" in group and group["params"]]
        # Multiplying by 1 copies all of a group's tensors in a few kernels.
        copies = [torch._foreach_mul(group["params"], 1.0) for group in groups]
        super().step()
        for group, old_weights in zip(groups, copies, strict=True):
            _rescale_step(group["params"], old_weights, group["rate"])


def _rescale_step(weights: list[torch.Tensor], old_weights: list[torch.Tensor], rate: Any) -> None:
    """Redo AdamW's step from `old_weights` to `weights` with LAMB's length, in place."""
    # To save memory, the weights' own tensors hold the directions for a moment.
    torch._foreach_sub_(weights, old_weights)
    directions = weights
    weight_norms, direction_norms = _norms(old_weights), _norms(directions)
    trust_ratios = torch.where((weight_norms > 0) & (direction_norms > 0), weight_norms / direction_norms, 1.0)
    scales = (rate * trust_ratios).unbind()
    for direction, old_weight, scale in zip(local_parts(directions), local_parts(old_weights), scales, strict=True):
        torch.addcmul(old_weight, direction, scale, out=direction)


class WeightDrift:
    """Measures how far the weights have moved. A loss alone hardly notices a wrong optimizer in a few steps."""

    def __init__(self, weights: Iterable[torch.Tensor]) -> None:
        # Only matrices count. Some biases have no true gradient, and Adam makes a full step of their rounding errors.
        self._weights = [weight.detach() for weight in weights if weight.ndim > 1]
        self._initial = [weight.clone() for weight in self._weights]

    def distance(self) -> torch.Tensor:
        """Return the root mean square of the weights' changes since this was made."""
        count = sum(weight.numel() for weight in self._weights)
        changes = torch._foreach_sub(self._weights, self._initial)
        return _norms(changes).norm() / count**0.5
