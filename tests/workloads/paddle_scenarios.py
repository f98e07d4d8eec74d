"""Runs in the Paddle environment, under `stubbed`. Each public function is a scenario that a test can call."""

import dataclasses
from functools import partial

import numpy as np
import paddle
import paddle.distributed as dist
import paddlenlp  # noqa: F401 (imported once, before the ranks are forked)
from paddle.amp import grad_scaler
from paddle.base import core
from paddle.distributed.fleet.layers.mpu import mp_ops
from paddle.distributed.fleet.meta_parallel.sharding import (
    group_sharded_optimizer_stage2,
    group_sharded_stage3,
    group_sharded_storage,
    group_sharded_utils,
)
from paddle.distributed.sharding import group_sharded
from paddle.nn import functional

from pipeline.workloads.paddle import runtime
from tests.workloads.stubbed import Proxy, build, take_steps

STEPS = 4


def outputs(context, workload, params, steps=STEPS, checking=True):
    """Return the outputs of some steps. fp16's loss scaling is real, and its arithmetic is done in fp32."""
    _stub_device_checks()
    return take_steps(build(dataclasses.replace(context, checking=checking), workload, params), steps)


def losses_after_overflow(context, params):
    """Return the losses of pre-training whose gradients overflow in the second step, on the last rank alone."""
    _stub_device_checks()
    scalers = []
    real_init = paddle.amp.GradScaler.__init__

    def remember(scaler, *args, **kwargs):
        real_init(scaler, *args, **kwargs)
        scalers.append(scaler)

    paddle.amp.GradScaler.__init__ = remember
    workload = build(context, "paddle.pretrain", params | {"precision": "fp16"})
    [scaler] = scalers

    def set_scale(value):
        array = np.array([value], "float32")
        if isinstance(scaler._scale, paddle.Tensor):
            scaler._scale = paddle.to_tensor(array)
        else:
            paddle.static.global_scope().find_var(scaler._scale.name).get_tensor().set(array, paddle.CPUPlace())

    losses = take_steps(workload, 1)
    if context.rank == context.ranks - 1:
        set_scale(np.inf)
    losses += take_steps(workload, 1)
    set_scale(1024)
    return losses + take_steps(workload, 2)


def fused_kernel_calls(context, params):
    """Return the outputs of pre-training with plain products in place of the fused kernels, and the kernels called."""
    _stub_device_checks()
    called = set()

    def flash_attn(query, key, value, seed, mask, dropout, causal, return_softmax, is_test, rng_name):
        called.add("flash_attn")
        sequences, length, _heads, head_size = query.shape
        assert query.shape == key.shape == value.shape and mask.shape == [sequences, 1, length, length]
        assert all(tensor.dtype == paddle.float16 for tensor in (query, key, value, mask))
        assert (seed, dropout, causal, return_softmax, is_test, rng_name) == (None, 0, False, False, False, "")
        query, key, value = (tensor.astype("float32").transpose([0, 2, 1, 3]) for tensor in (query, key, value))
        scores = paddle.matmul(query, key, transpose_y=True) * head_size**-0.5 + mask.astype("float32")
        return paddle.matmul(functional.softmax(scores), value).transpose([0, 2, 1, 3]), None, None, None

    def fused_gemm_epilogue(hidden, weight, bias, transpose_hidden, transpose_weight, activation):
        called.add("fused_gemm_epilogue")
        assert (transpose_hidden, transpose_weight, activation) == (False, False, "none")
        return paddle.matmul(hidden, weight) + bias, None

    def linear_v2(hidden, weight, bias, transpose_weight):
        called.add("linear_v2")
        return paddle.matmul(hidden, weight, transpose_y=transpose_weight) + bias

    for kernel in (flash_attn, fused_gemm_epilogue, linear_v2):
        setattr(paddle._C_ops, kernel.__name__, kernel)
    # Paddle's Linear picks its kernel by this.
    functional.common.paddle = Proxy(paddle, is_compiled_with_cuda=lambda: True)
    return {"outputs": take_steps(build(context, "paddle.pretrain", params), STEPS), "called": sorted(called)}


def build_on_pretended_gpu(context, workload, params):
    """Build on a stand-in for a GPU. Return the bytes that it holds then, and its peak so far.

    The stand-in has the host's memory. As in Paddle 3.3.1, its products use TF32 if two switches are both on.
    """
    switches = {"cublas": True, "FLAGS_cublas_allow_tf32": False}

    def matmul(left, right):
        if switches["cublas"] and switches["FLAGS_cublas_allow_tf32"]:
            left = left.astype("float16").astype("float32")  # fp16 has as many digits as TF32.
        return paddle.matmul(left, right)

    cuda = Proxy(
        paddle.device.cuda,
        empty_cache=lambda: None,
        reset_max_memory_allocated=lambda: core.host_memory_stat_reset_peak_value("Allocated", 0),
    )
    gpu_core = Proxy(
        core,
        set_cublas_switch=lambda on: switches.update(cublas=on),
        globals=lambda: Proxy(None, is_public=lambda name: True),
    )
    runtime.paddle = Proxy(
        paddle,
        is_compiled_with_cuda=lambda: True,
        set_device=lambda name: None,
        get_device=lambda: "gpu:0",
        set_flags=switches.update,
        matmul=matmul,
        device=Proxy(paddle.device, cuda=cuda),
        base=Proxy(paddle.base, core=gpu_core),
    )
    built = build(dataclasses.replace(context, gpus=1), workload, params)
    held = core.host_memory_stat_current_value("Allocated", 0)
    return {"held": held, "peak": core.host_memory_stat_peak_value("Allocated", 0), "precision": built.precision}


def generated_tokens(context, params):
    """Return the new tokens of two steps of an ordinary launch, and at how many addresses a compiled step had keys."""
    from pipeline.workloads.paddle.compiling import Compiled

    addresses = set()
    real_call = Compiled.__call__

    def watch_cache(compiled, ids, positions, cache):
        addresses.add(cache[0][0].data_ptr())
        return real_call(compiled, ids, positions, cache)

    Compiled.__call__ = watch_cache
    workload = build(dataclasses.replace(context, checking=False), "paddle.generate", params)
    tokens = []
    for _ in range(2):
        workload.step()
        tokens.append(workload.step.__self__.tokens.tolist())
    return {"tokens": tokens, "cache_addresses": len(addresses)}


def _stub_device_checks():
    _allow_sharding()
    _allow_loss_scaling()
    _allow_tensor_parallelism()
    paddle.device.cuda.get_device_capability = lambda: (9, 0)


def _allow_sharding():
    on_gpu = Proxy(paddle, get_device=lambda: "gpu:0", set_device=lambda name: None)
    for module in (group_sharded, group_sharded_optimizer_stage2, group_sharded_utils):
        module.paddle = on_gpu
    for module in (group_sharded_optimizer_stage2, group_sharded_stage3):
        module.core = Proxy(core, is_compiled_with_cuda=lambda: True)
    group_sharded_storage.cvt_to_device = lambda tensor, device: tensor
    paddle.Tensor.cpu = lambda tensor: tensor.detach().clone()  # Stage 2 frees a weight once it has this copy.
    # Stage 3 slices only large weights. This picks the same ones in the tiny BERT as the default in BERT-large.
    dist.sharding.group_sharded_parallel = partial(group_sharded.group_sharded_parallel, segment_size=64 * 64)


def _allow_loss_scaling():
    gpu_place = Proxy(None, is_gpu_place=lambda: True)
    grad_scaler._dygraph_tracer = lambda: Proxy(None, _expected_place=gpu_place)
    # A CPU has no half products, so nothing is cast. The scaler still learns from this call that it is needed.
    real_auto_cast = paddle.amp.auto_cast
    paddle.amp.auto_cast = lambda **options: real_auto_cast(**options | {"enable": False})


def _allow_tensor_parallelism():
    """Replace the collectives that exist only for NCCL's streams with gloo's."""

    def all_reduce(tensor, group, **_):
        dist.all_reduce(tensor, group=group)
        return tensor

    def concat(tensor, group):
        parts = []
        dist.all_gather(parts, tensor, group=group)
        return paddle.concat(parts, axis=-1)

    mp_ops._mp_allreduce = all_reduce
    mp_ops._c_concat = dist.collective._c_concat = concat
    mp_ops._c_identity = dist.collective._c_identity = lambda tensor, **_: tensor
