"""Run a layer in the case's `mode`: eagerly, as a static graph, or compiled by CINN."""

from typing import Any

import paddle

from ...worker.contract import Unsupported
from . import Compilable

_CINN_KERNEL = "cinn_runtime.jit_kernel"


class Compiled:
    """Calls a layer as one static graph. The first call builds the graph, and checks what was built."""

    def __init__(self, layer: paddle.nn.Layer, params: Compilable) -> None:
        self._use_cinn = params.mode == "cinn"
        if self._use_cinn:
            if not paddle.is_compiled_with_cinn():
                raise Unsupported("this build of Paddle has no CINN")
            paddle.base.core._set_prim_all_enabled(True)  # This is FLAGS_prim_all, which is read only at import.
            paddle.set_flags({"FLAGS_deny_cinn_ops": params.deny_cinn_ops})
        self._layer: Any = paddle.jit.to_static(layer, full_graph=True, backend="CINN" if self._use_cinn else None)
        self._checked = False

    def __call__(self, *inputs: Any) -> Any:
        outputs = self._layer(*inputs)
        if not self._checked:
            self._check_compiler(inputs)
            self._checked = True
        return outputs

    def _check_compiler(self, inputs: tuple) -> None:
        """Paddle may skip CINN when it is asked for, and a flag may switch it on when it is not."""
        _, built = self._layer.forward.get_concrete_program(*inputs, is_train=self._layer.training)
        operators = built.program.forward_program.global_block().ops
        has_cinn_kernels = any(operator.name() == _CINN_KERNEL for operator in operators)
        if self._use_cinn and not has_cinn_kernels:
            raise Unsupported("CINN compiled nothing")
        if has_cinn_kernels and not self._use_cinn:
            raise Unsupported("FLAGS_use_cinn switched CINN on")
