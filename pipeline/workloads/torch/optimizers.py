"""What the two training workloads share: LAMB, and the proof that an update was the right one."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor


def adam_options(fused: bool, captured: bool) -> dict[str, Any]:
    return {"fused": fused or None, "capturable": captured}


def norms(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Of each whole tensor, even where this rank holds only a shard of it."""
    if not isinstance(tensors[0], DTensor):
        return torch.stack(torch._foreach_norm(tensors))
    squares = norms([tensor.to_local() for tensor in tensors]).square()
    torch.distributed.all_reduce(squares)
    return squares.sqrt()


def local(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.to_local() if isinstance(tensor, DTensor) else tensor for tensor in tensors]


class Lamb(torch.optim.AdamW):
    """AdamW whose step is rescaled, tensor by tensor, to `rate` times the tensor's norm (You et al., 2019).

    That holds for the groups that have a `rate`. Their `lr` is 1, so that AdamW's own kernels, fused or not, leave
    the bare direction behind. A step that loss scaling skips leaves none, and so changes nothing.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        groups = [group for group in self.param_groups if "rate" in group and group["params"]]
        before = [torch._foreach_mul(group["params"], 1.0) for group in groups]
        super().step()
        for group, old in zip(groups, before, strict=True):
            moves = group["params"]
            torch._foreach_sub_(moves, old)
            weight, move = norms(old), norms(moves)
            scales = group["rate"] * torch.where((weight > 0) & (move > 0), weight / move, 1.0)
            for tensor, start, scale in zip(local(moves), local(old), scales.unbind(), strict=True):
                torch.addcmul(start, tensor, scale, out=tensor)


class Moved:
    """How far an update moves the weights. A loss alone hardly notices a wrong optimizer in a few steps."""

    def __init__(self, weights: Iterable[torch.Tensor]) -> None:
        # Matrices only: some biases have no true gradient, and Adam blows their rounding errors up to a full step.
        self._weights = [weight.detach() for weight in weights if weight.ndim > 1]
        self._start = [weight.clone() for weight in self._weights]

    def distance(self) -> torch.Tensor:
        """From the start, as a share of what it would be if each weight had moved by 1."""
        count = sum(weight.numel() for weight in self._weights)
        return norms(torch._foreach_sub(self._weights, self._start)).norm() / count**0.5
