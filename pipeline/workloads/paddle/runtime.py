"""The device and the precision. Paddle falls back to fp32 with a warning at most, so each precision is tried out."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle

from ...worker.contract import Context, Unsupported
from ..params import Params, Pretrain

DTYPES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def start(params: Params, context: Context) -> None:
    if not context.gpus and (reason := params.needs_gpu()):
        raise Unsupported(reason)
    if context.gpus and not paddle.is_compiled_with_cuda():
        raise Unsupported("this Paddle is built for CPUs; install paddlepaddle-gpu, or set gpus = 0")
    paddle.set_device(f"gpu:{context.rank}" if context.gpus else "cpu")
    paddle.seed(params.seed)
    if context.gpus:
        paddle.base.core.set_cublas_switch(params.precision == "tf32")
        _check_precision(params)


def wait() -> None:
    if paddle.get_device() != "cpu":
        paddle.device.synchronize()


def autocast(params: Params, pure: bool = False, half_too: tuple[str, ...] = ()) -> AbstractContextManager:
    """`half_too` names operators that Paddle would keep in fp32."""
    if (dtype := DTYPES[params.precision]) == "float32":
        return nullcontext()
    return paddle.amp.auto_cast(custom_white_list=set(half_too), level="O2" if pure else "O1", dtype=dtype)


def scaling(scale: float) -> dict[str, Any]:
    """The settings of dynamic loss scaling."""
    growth = {"incr_every_n_steps": Pretrain.GROWTH_INTERVAL, "incr_ratio": 2.0}
    return {"init_loss_scaling": scale, **growth, "decr_every_n_nan_or_inf": 1, "decr_ratio": 0.5}


def _check_precision(params: Params) -> None:
    fine = 1 + 2**-16  # more bits than TF32 keeps
    with autocast(params):
        product = paddle.matmul(paddle.full([1024, 1024], fine), paddle.eye(1024))
    if product.dtype == paddle.float32:
        ran = "fp32" if float(product[0, 0]) == fine else "tf32"
    else:
        ran = "fp16" if product.dtype == paddle.float16 else "bf16"
    if ran != params.precision:
        raise Unsupported(f"Paddle multiplies in {ran} on this GPU when asked for {params.precision}")
