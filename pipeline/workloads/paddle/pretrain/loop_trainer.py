"""Update BERT in a Python loop, which merges the gradients of several passes and ranks."""

from typing import Any

import numpy as np
import paddle
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import DygraphShardingOptimizer
from paddle.distributed.fleet.utils.hybrid_parallel_util import fused_allreduce_gradients
from paddle.distributed.sharding import group_sharded_parallel

from ....worker.contract import Context
from ...batches import Batch
from .. import Engine, Pretrain, ranks, runtime
from ..models import ModelSource
from .bert import Bert, autocast
from .optimizers import make_optimizer, round_weights_to_half

# Paddle names a stage by what it shards: the optimizer's state, the gradients and the parameters.
_SHARDING_LEVELS = {2: "os_g", 3: "p_g_os"}


class LoopTrainer:
    def __init__(
        self, source: ModelSource, params: Pretrain, schedule: Any, most_masked: int, context: Context
    ) -> None:
        self._params = params
        if params.sharding:
            self._groups = ranks.init_process_groups(context, sharding=params.ranks)
        elif params.ranks > 1:
            self._groups = ranks.init_process_groups(context, data=params.ranks)

        bert = Bert(source.config, params, most_masked)
        source.load_weights(bert.model)
        if params.recompute:
            bert.check_recomputes(params)
        self._weights = bert.parameters()
        self._local_optimizer = make_optimizer(bert, params, schedule)
        if params.pure_half:
            round_weights_to_half(bert, self._local_optimizer, params)
        scaler = runtime.loss_scaler(params, params.loss_scale)
        if params.engine is Engine.TO_STATIC:
            paddle.jit.to_static(bert, full_graph=True, backend=None)
        self._model, self._optimizer, self._scaler = self._shard(bert, self._local_optimizer, scaler)

    def update(self, batch: Batch) -> paddle.Tensor:
        """Train on this rank's share of a batch, and return the loss over all ranks."""
        params = self._params
        total_loss = paddle.zeros([])
        for micro_batch in zip(*(tensor.chunk(params.passes) for tensor in batch), strict=True):
            with autocast(params):
                loss = self._model(*micro_batch) / params.passes
            self._scaler.scale(loss).backward()
            total_loss += loss.detach()
        if params.ranks > 1:
            self._reduce_gradients()
            paddle.distributed.all_reduce(total_loss)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.clear_grad()
        return total_loss / params.ranks

    def state(self) -> dict[str, Any]:
        """Return this rank's part of everything that training keeps from step to step."""
        return {
            "weights": {weight.name: _local_part(weight) for weight in self._weights},
            "optimizer": self._local_optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for weight in self._weights:
            _local_part(weight).set_value(state["weights"][weight.name])
        self._local_optimizer.set_state_dict(state["optimizer"])
        if self._params.precision == "fp16":
            # The scale was saved as an array, and `paddle.load` has made a tensor of it.
            self._scaler.load_state_dict(state["scaler"] | {"scale": np.array(state["scaler"]["scale"])})

    def _shard(self, bert: Bert, optimizer: Any, scaler: Any) -> tuple[Any, Any, Any]:
        """Wrap the model, the optimizer and the scaler as the case's stage of sharding needs."""
        stage = self._params.sharding
        if stage == 0:
            return bert, optimizer, scaler
        if stage == 1:
            return bert, DygraphShardingOptimizer(optimizer, self._groups), fleet.distributed_scaler(scaler)
        return group_sharded_parallel(bert, optimizer, _SHARDING_LEVELS[stage], scaler)

    def _reduce_gradients(self) -> None:
        """Average the gradients over the ranks. Stages 2 and 3 do that by themselves."""
        if self._params.sharding == 0:
            fused_allreduce_gradients(self._weights, self._groups)
        elif self._params.sharding == 1:
            self._optimizer.reduce_gradients(self._weights, self._groups)


def _local_part(weight: Any) -> paddle.Tensor:
    """Return the weight, or this rank's slice of it where sharding stage 3 has cut it up."""
    weight_slice = getattr(weight, "fw_storage", None)
    return weight if weight_slice is None else weight_slice
