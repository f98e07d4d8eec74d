"""Proof that what a case asks for takes effect. Most of it comes from watching the operators of one small pass."""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...worker.contract import Unsupported

_MATRIX_PRODUCTS = ("addmm", "mm", "linear", "matmul", "_grouped_mm")
_FINER_THAN_TF32 = 1 + 2**-13  # fp32 holds this number exactly, and TF32 rounds it to 1.
_TEST_MATRIX_SIZE = 512  # Large enough that cuBLAS uses tensor cores where it may.


class OperatorLog(TorchDispatchMode):
    """Counts the operators that run within its block, below autocast and after torch has chosen among its kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[str] = Counter()
        self._product_dtypes: set[torch.dtype] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        self.calls[name] += 1
        if name in _MATRIX_PRODUCTS:
            self._product_dtypes.add(result.dtype)
        return result

    def check_precision(self, dtype: torch.dtype) -> None:
        if dtype not in self._product_dtypes:
            raise Unsupported(f"no matrix product ran in {dtype}")

    def check_fused_attention(self) -> None:
        # The kernel named "math" is the fallback, which is made of plain products.
        if not any(name.startswith("_scaled_dot_product") and "math" not in name for name in self.calls):
            raise Unsupported("torch has no fused attention kernel for this device, precision, head size and dropout")


def check_card(precision: str, device: torch.device) -> None:
    """Check that the card really computes in the precision. An old card or a variable can override what was asked."""
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise Unsupported("this GPU only emulates bf16")
    if precision in ("fp32", "tf32"):
        numbers = torch.full((_TEST_MATRIX_SIZE, _TEST_MATRIX_SIZE), _FINER_THAN_TF32, device=device)
        product = numbers @ torch.eye(_TEST_MATRIX_SIZE, device=device)
        used = "tf32" if product[0, 0].item() == 1 else "fp32"
        if used != precision:
            raise Unsupported(f"matrix products run in {used} here, not in {precision}")


def check_autotunes(device: torch.device) -> None:
    """Check that Inductor will try its own matrix kernels. On a small card it only warns, and keeps cuBLAS."""
    from torch._inductor.utils import is_big_gpu  # Only a launch that compiles should pay for importing Inductor.

    if not is_big_gpu(device):
        raise Unsupported("this GPU has too few multiprocessors for Inductor's max-autotune")
