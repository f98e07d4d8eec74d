"""Two ways to update BERT: one static program that an executor runs, and a loop that merges passes and ranks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle.base.dygraph.base import switch_to_static_graph
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import DygraphShardingOptimizer
from paddle.distributed.fleet.utils.hybrid_parallel_util import fused_allreduce_gradients
from paddle.distributed.sharding import group_sharded_parallel

from ...worker.contract import Context, Unsupported
from ..batches import Batch
from . import Pretrain, ranks, runtime
from .bert import HALF_TOO, Bert
from .models import Source


class Program:
    """Forward, backward, loss scaling and the optimizer in one static program."""

    def __init__(self, source: Source, params: Pretrain, schedule: Any) -> None:
        self._params, self._scope = params, paddle.static.global_scope()
        self._executor, self._main = paddle.static.Executor(), paddle.static.Program()
        self._place = self._executor.place
        names, optimizer = self._build(source, schedule)
        for name, variable in names.items():
            value = source.value(name, list(variable.shape))
            self._set(variable.name, value.astype(variable.dtype).numpy())
            if (master := optimizer._master_weights.get(variable.name)) is not None:
                self._set(master.name, value.numpy())

    @switch_to_static_graph
    def _build(self, source: Source, schedule: Any) -> tuple[dict[str, Any], Any]:
        params, startup = self._params, paddle.static.Program()
        with paddle.static.program_guard(self._main, startup):
            bert = Bert(source.config, params)
            shapes = Batch(*[[params.micro_batch, params.seq_len]] * 5)._replace(next_sentence=[params.micro_batch])
            inputs = [paddle.static.data(name, shape, "int64") for name, shape in shapes._asdict().items()]
            if params.fused_optimizer:
                self._loss, optimizer = _minimize_fused(bert, inputs, params, schedule)
            else:
                optimizer = _optimizer(bert, params, schedule)
                self._loss = _minimize(bert, inputs, optimizer, params)
        self._executor.run(startup)
        return dict(bert.model.named_parameters()), optimizer

    def update(self, load: Callable[[], list[paddle.Tensor]]) -> Any:
        batch = load()  # it owns the memory that is fed
        return self._run({name: each.get_tensor() for name, each in zip(Batch._fields, batch, strict=True)})

    @switch_to_static_graph
    def _run(self, feed: dict[str, Any]) -> float:
        return float(self._executor.run(self._main, feed=feed, fetch_list=[self._loss])[0])

    def state(self) -> dict[str, Any]:
        names = {each.name for each in self._main.list_vars() if each.persistable and getattr(each, "has_name", True)}
        held = {name: found.get_tensor() for name in names if (found := self._scope.find_var(name))}
        return {name: np.array(tensor) for name, tensor in held.items() if tensor._is_initialized()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            self._set(name, value.numpy())

    def _set(self, name: str, value: np.ndarray) -> None:
        tensor = self._scope.find_var(name).get_tensor()
        if tensor._is_initialized() and list(tensor.shape()) != list(value.shape):
            raise ValueError(f"resume: the checkpoint's {name} has another shape")
        # The optimizer keeps its counters on the host.
        tensor.set(
            value, self._place if not tensor._is_initialized() or tensor._place().is_gpu_place() else paddle.CPUPlace()
        )


class Loop:
    """Merges the gradients of several passes and ranks into one update."""

    def __init__(self, source: Source, params: Pretrain, schedule: Any, context: Context) -> None:
        self._params, self._groups = params, None
        if params.ranks > 1:
            self._groups = ranks.meet(context, **{"sharding" if params.sharding else "data": params.ranks})
        bert = self._bert = Bert(source.config, params)
        source.fill(bert.model)
        if params.recompute:
            bert.check_recomputes(params)
        self._weights = bert.parameters()
        self._inner = self._optimizer = _optimizer(bert, params, schedule)
        if params.pure_half:
            _make_pure(bert, self._optimizer, params)
        self._scaler = paddle.amp.GradScaler(params.precision == "fp16", **runtime.scaling(params.loss_scale))
        if params.engine == "to_static":
            paddle.jit.to_static(bert, full_graph=True, backend=None)
        if params.sharding == 1:
            self._optimizer = DygraphShardingOptimizer(self._optimizer, self._groups)
            self._scaler = fleet.distributed_scaler(self._scaler)
        elif params.sharding:
            level = "os_g" if params.sharding == 2 else "p_g_os"
            self._bert, self._optimizer, self._scaler = group_sharded_parallel(
                bert, self._optimizer, level, self._scaler
            )

    def update(self, load: Callable[[], list[paddle.Tensor]]) -> Any:
        params, total = self._params, paddle.zeros([])
        for _ in range(params.passes):
            with runtime.autocast(params, params.pure_half, HALF_TOO):
                loss = self._bert(*load()) / params.passes
            self._scaler.scale(loss).backward()
            total += loss.detach()
        if params.ranks > 1:
            if params.sharding == 0:
                fused_allreduce_gradients(self._weights, self._groups)
            elif params.sharding == 1:  # the later stages reduce during the backward pass
                self._optimizer.reduce_gradients(self._weights, self._groups)
            paddle.distributed.all_reduce(total)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.clear_grad()
        return total / params.ranks

    def state(self) -> dict[str, Any]:
        weights = {weight.name: _held(weight) for weight in self._weights}
        return {"weights": weights, "optimizer": self._inner.state_dict(), "scaler": self._scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        for weight in self._weights:
            _held(weight).set_value(state["weights"][weight.name])
        self._inner.set_state_dict(state["optimizer"])
        if self._params.precision == "fp16":
            self._scaler.load_state_dict(state["scaler"] | {"scale": np.array(state["scaler"]["scale"])})


def _held(weight: Any) -> paddle.Tensor:
    """The weight, or at sharding stage 3 this rank's slice of it."""
    return weight if (part := getattr(weight, "fw_storage", None)) is None else part


def _optimizer(bert: Bert, params: Pretrain, schedule: Any) -> Any:
    # Biases and norms neither decay nor take LAMB's rescaling. Stage 3 prefixes the names of its slices.
    matrices = {weight.name for weight in bert.parameters() if len(weight.shape) > 1}
    common = {"learning_rate": schedule, "parameters": bert.parameters(), "multi_precision": params.pure_half}
    if params.optimizer == "lamb":
        return paddle.optimizer.Lamb(
            lamb_weight_decay=params.weight_decay,
            exclude_from_weight_decay_fn=lambda weight: weight.name not in matrices,
            **common,
        )
    return paddle.optimizer.AdamW(
        weight_decay=params.weight_decay,
        apply_decay_param_fun=lambda name: name.removeprefix("slice@") in matrices,
        **common,
    )


def _make_pure(bert: Bert, optimizer: Any, params: Pretrain) -> Any:
    dtype = runtime.DTYPES[params.precision]
    _, optimizer = paddle.amp.decorate(bert, optimizer, "O2", dtype, excluded_layers=bert.kept_in_fp32)
    if bert.model.bert.pooler.dense.weight.dtype == paddle.float32:
        raise Unsupported(f"Paddle left the weights in fp32 when asked for {params.precision}")
    return optimizer


def _minimize(bert: Bert, inputs: list[Any], optimizer: Any, params: Pretrain) -> Any:
    """Adds the update to the program that is being built, and returns the loss."""
    half = runtime.DTYPES[params.precision] != "float32"
    if params.pure_half:
        optimizer = _make_pure(bert, optimizer, params)
    elif half:
        _, optimizer = paddle.amp.decorate(bert, optimizer, "O1", runtime.DTYPES[params.precision])
    with runtime.autocast(params, params.pure_half, HALF_TOO):
        loss = bert(*inputs)
    if params.precision == "fp16":
        scaler = paddle.amp.GradScaler(**runtime.scaling(params.loss_scale))
        scaler.minimize(optimizer, scaler.scale(loss))
    else:
        optimizer.minimize(loss)
    return loss


def _minimize_fused(bert: Bert, inputs: list[Any], params: Pretrain, schedule: Any) -> tuple[Any, Any]:
    """The same in the old IR, where mixed precision rewrites the finished program. Also returns the optimizer."""
    loss = bert(*inputs)
    fused = optimizer = paddle.incubate.optimizer.DistributedFusedLamb(
        schedule, params.weight_decay, exclude_from_weight_decay_fn=lambda weight: len(weight.shape) < 2
    )
    if params.precision == "fp16":
        fused._supports_check_nan_inf = False  # with its own check, Paddle 2.6 fails to build the scale's update
        lists = paddle.static.amp.AutoMixedPrecisionLists(list(HALF_TOO))
        optimizer = paddle.static.amp.decorate(fused, lists, level="O1", **runtime.scaling(params.loss_scale))
    optimizer.minimize(loss)
    return loss, fused
