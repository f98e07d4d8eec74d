"""The optimizers of pre-training, and the half weights that they keep fp32 copies of."""

from typing import Any

import paddle

from ....worker.contract import Unsupported
from .. import Engine, Pretrain, runtime
from .bert import Bert


def make_optimizer(bert: Bert, params: Pretrain, schedule: Any) -> Any:
    """Make LAMB or AdamW. Biases and norms neither decay nor take LAMB's rescaling."""
    matrices = {weight.name for weight in bert.parameters() if len(weight.shape) > 1}
    common = {"learning_rate": schedule, "parameters": bert.parameters(), "multi_precision": params.pure_half}
    if params.optimizer == "adamw":
        return paddle.optimizer.AdamW(
            weight_decay=params.weight_decay,
            # Sharding stage 3 gives each slice of a weight this prefix.
            apply_decay_param_fun=lambda name: name.removeprefix("slice@") in matrices,
            **common,
        )
    lamb = StaticLamb if params.engine is Engine.EXECUTOR else paddle.optimizer.Lamb
    return lamb(
        lamb_weight_decay=params.weight_decay,
        exclude_from_weight_decay_fn=lambda weight: weight.name not in matrices,
        **common,
    )


def round_weights_to_half(bert: Bert, optimizer: Any, params: Pretrain) -> Any:
    """Apply `pure_half`, and return the optimizer to use from now on."""
    dtype = runtime.DTYPES[params.precision]
    _, optimizer = paddle.amp.decorate(bert, optimizer, "O2", dtype, excluded_layers=bert.kept_in_fp32)
    if bert.model.bert.pooler.dense.weight.dtype == paddle.float32:
        raise Unsupported(f"Paddle left the weights in fp32 when asked for {params.precision}")
    return optimizer


class StaticLamb(paddle.optimizer.Lamb):
    """LAMB for a static program, which skips a step whose gradients overflowed.

    Paddle's own never passes the scaler's finding to its kernel. It would update with the zeroed gradients, and
    momentum and weight decay would still move the weights by a whole step.
    """

    def _append_optimize_op(self, block: Any, param_and_grad: Any) -> None:
        weight, gradient = param_and_grad
        master_weight = self._master_weights.get(weight.name)
        decays = not self._exclude_from_weight_decay_fn(weight)
        paddle._C_ops.lamb_(
            weight,
            gradient,
            self._create_param_lr(param_and_grad),
            self._get_accumulator_master(self._moment1_acc_str, weight),
            self._get_accumulator_master(self._moment2_acc_str, weight),
            self._get_accumulator_master(self._beta1_pow_acc_str, weight),
            self._get_accumulator_master(self._beta2_pow_acc_str, weight),
            master_weight,
            self._get_auxiliary_var("found_inf"),  # skip_update. It is None without loss scaling.
            self._lamb_weight_decay if decays else 0.0,
            self._beta1,
            self._beta2,
            self._epsilon,
            self.always_adapt,
            master_weight is not None,  # multi_precision
        )
