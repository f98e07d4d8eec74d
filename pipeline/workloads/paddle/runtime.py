"""The device and the precision. Paddle falls back to fp32 with a warning at most, so each precision is tried out."""

from contextlib import AbstractContextManager, nullcontext

import paddle

from ...worker.contract import Context, Unsupported
from ..params import HALF_PRECISIONS, Params, Pretrain

DTYPES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}

_FINER_THAN_TF32 = 1 + 2**-16  # fp32 holds this number exactly, and TF32 rounds it to 1.
_TEST_MATRIX_SIZE = 1024  # Large enough that cuBLAS uses tensor cores where it may.


def start(params: Params, context: Context) -> None:
    """Take this rank's device, seed, and set the precision."""
    if not context.gpus and (reason := params.needs_gpu()):
        raise Unsupported(reason)
    if context.gpus and not paddle.is_compiled_with_cuda():
        raise Unsupported("this Paddle is built for CPUs; install paddlepaddle-gpu, or set gpus = 0")
    paddle.set_device(f"gpu:{context.local_rank}" if context.gpus else "cpu")
    paddle.seed(params.seed)
    if context.gpus:
        # TF32 is used only if both of these switches allow it.
        paddle.base.core.set_cublas_switch(params.precision == "tf32")
        set_flag("FLAGS_cublas_allow_tf32", params.precision == "tf32")
        _check_precision(params)


def set_flag(name: str, value: bool) -> None:
    """Set a flag that older releases of Paddle lack. A suite may pin one of those, to compare it with a newer one."""
    if paddle.base.core.globals().is_public(name):
        paddle.set_flags({name: value})


def on_gpu() -> bool:
    return paddle.get_device() != "cpu"


def synchronize() -> None:
    """Wait until the device has done all the work that was queued."""
    if on_gpu():
        paddle.device.synchronize()


def reset_peak_memory() -> None:
    """Forget what building the model took. Weights are made whole and in fp32, and only then rounded or split."""
    if on_gpu():
        paddle.device.cuda.empty_cache()
        paddle.device.cuda.reset_max_memory_allocated()


def autocast(params: Params, pure: bool = False, also_in_half: tuple[str, ...] = ()) -> AbstractContextManager:
    """Compute in the case's precision within the block. `also_in_half` names operators that Paddle keeps in fp32."""
    if params.precision not in HALF_PRECISIONS:
        return nullcontext()
    level = "O2" if pure else "O1"
    return paddle.amp.auto_cast(custom_white_list=set(also_in_half), level=level, dtype=DTYPES[params.precision])


def loss_scaler(params: Params, first_scale: float) -> paddle.amp.GradScaler:
    """Make a scaler that halves its scale on an overflow and doubles it after many good steps. Only fp16 enables it."""
    return paddle.amp.GradScaler(
        enable=params.precision == "fp16",
        init_loss_scaling=first_scale,
        incr_every_n_steps=Pretrain.GROWTH_INTERVAL,
        incr_ratio=2.0,
        decr_every_n_nan_or_inf=1,
        decr_ratio=0.5,
    )


def _check_precision(params: Params) -> None:
    """Multiply two matrices, and tell from the result which precision was used."""
    numbers = paddle.full([_TEST_MATRIX_SIZE, _TEST_MATRIX_SIZE], _FINER_THAN_TF32)
    with autocast(params):
        product = paddle.matmul(numbers, paddle.eye(_TEST_MATRIX_SIZE))
    if product.dtype == paddle.float32:
        used = "fp32" if float(product[0, 0]) == _FINER_THAN_TF32 else "tf32"
    else:
        used = "fp16" if product.dtype == paddle.float16 else "bf16"
    if used != params.precision:
        raise Unsupported(f"Paddle multiplies in {used} on this GPU when asked for {params.precision}")
