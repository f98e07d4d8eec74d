"""Update BERT with one static program that holds the forward and backward pass, loss scaling and the optimizer."""

from typing import Any

import numpy as np
import paddle
from paddle.base.dygraph.base import switch_to_static_graph

from ...batches import Batch
from ...params import HALF_PRECISIONS
from .. import Pretrain, runtime
from ..models import ModelSource
from .bert import Bert, autocast
from .optimizers import make_optimizer, round_weights_to_half


class ExecutorTrainer:
    """For one rank and one pass. The program's weights and state live in Paddle's scope, by their names."""

    def __init__(self, source: ModelSource, params: Pretrain, schedule: Any, most_masked: int) -> None:
        self._params = params
        self._scope = paddle.static.global_scope()
        self._executor = paddle.static.Executor()
        self._program = paddle.static.Program()
        variables, optimizer = self._build_program(source, schedule, most_masked)
        for name, variable in variables.items():
            value = source.whole_weight(name, list(variable.shape))
            self._set(variable.name, value.astype(variable.dtype).numpy())
            master_weight = optimizer._master_weights.get(variable.name)
            if master_weight is not None:
                self._set(master_weight.name, value.numpy())

    def update(self, batch: Batch) -> float:
        """Train on a batch, and return its loss."""
        return self._run({name: tensor.get_tensor() for name, tensor in batch._asdict().items()})

    def state(self) -> dict[str, Any]:
        """Return everything that the program keeps from step to step."""
        state = {}
        for variable in self._program.list_vars():
            if not (variable.persistable and variable.has_name):
                continue
            stored = self._scope.find_var(variable.name)
            if stored and stored.get_tensor()._is_initialized():
                state[variable.name] = np.array(stored.get_tensor())
        return state

    def restore(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            self._set(name, value.numpy())

    @switch_to_static_graph
    def _build_program(self, source: ModelSource, schedule: Any, most_masked: int) -> tuple[dict[str, Any], Any]:
        """Build and initialise the program. Return its weights by their names in the model, and its optimizer."""
        startup = paddle.static.Program()
        with paddle.static.program_guard(self._program, startup):
            bert = Bert(source.config, self._params, most_masked)
            inputs = _declare_inputs(self._params)
            optimizer = make_optimizer(bert, self._params, schedule)
            self._loss = _append_update(bert, inputs, optimizer, self._params)
        self._executor.run(startup)
        return dict(bert.model.named_parameters()), optimizer

    @switch_to_static_graph
    def _run(self, feed: dict[str, Any]) -> float:
        [loss] = self._executor.run(self._program, feed=feed, fetch_list=[self._loss])
        return float(loss)

    def _set(self, name: str, value: np.ndarray) -> None:
        tensor = self._scope.find_var(name).get_tensor()
        place = self._executor.place
        if tensor._is_initialized():
            if list(tensor.shape()) != list(value.shape):
                raise ValueError(f"resume: the checkpoint's {name} has another shape")
            if not tensor._place().is_gpu_place():  # The optimizer keeps its counters on the host.
                place = paddle.CPUPlace()
        tensor.set(value, place)


def _declare_inputs(params: Pretrain) -> Batch:
    by_token, by_sequence = [params.micro_batch, params.seq_len], [params.micro_batch]
    return Batch(
        ids=paddle.static.data("ids", by_token, "int64"),
        token_types=paddle.static.data("token_types", by_token, "int64"),
        attention_mask=paddle.static.data("attention_mask", by_token, "int64"),
        next_sentence=paddle.static.data("next_sentence", by_sequence, "int64"),
        masked_labels=paddle.static.data("masked_labels", by_token, "int64"),
        mean_masked=paddle.static.data("mean_masked", by_sequence, "float32"),
    )


def _append_update(bert: Bert, inputs: Batch, optimizer: Any, params: Pretrain) -> Any:
    """Add one whole update to the program that is being built, and return its loss."""
    if params.pure_half:
        optimizer = round_weights_to_half(bert, optimizer, params)
    elif params.precision in HALF_PRECISIONS:
        _, optimizer = paddle.amp.decorate(bert, optimizer, "O1", runtime.DTYPES[params.precision])
    with autocast(params):
        loss = bert(*inputs)
    if params.precision == "fp16":
        scaler = runtime.loss_scaler(params, params.loss_scale)
        scaler.minimize(optimizer, scaler.scale(loss))
    else:
        optimizer.minimize(loss)
    return loss
