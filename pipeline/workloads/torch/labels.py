"""Proof that what a case asks for takes effect. Most of it comes from watching the operators of one small pass."""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...worker.contract import Unsupported

_PRODUCTS = ("addmm", "mm", "linear", "matmul", "_grouped_mm")


class Operators(TorchDispatchMode):
    """Counts the operators that run inside it, below autocast and after torch has chosen among its kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[str] = Counter()
        self.product_types: set[torch.dtype] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        name = operator.overloadpacket.__name__
        self.calls[name] += 1
        if name in _PRODUCTS:
            self.product_types.add(result.dtype)
        return result

    def check_precision(self, dtype: torch.dtype) -> None:
        if dtype not in self.product_types:
            raise Unsupported(f"no matrix product ran in {dtype}")

    def check_attention(self, fused: bool) -> None:
        if fused and not any(name.startswith("_scaled_dot_product") and "math" not in name for name in self.calls):
            raise Unsupported("torch has no fused attention kernel for this device, precision, head size and dropout")


def check_card(precision: str, device: torch.device) -> None:
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise Unsupported("this GPU only emulates bf16")
    if precision in ("fp32", "tf32"):
        # TF32 rounds this number to 1. An old card, or a variable of NVIDIA's or torch's, overrides what was asked.
        fine = torch.full((512, 512), 1 + 2**-13, device=device)
        ran = "tf32" if (fine @ torch.eye(512, device=device))[0, 0].item() == 1 else "fp32"
        if ran != precision:
            raise Unsupported(f"matrix products run in {ran} here, not in {precision}")
