"""One training step of two-class sequence classification: eager, as a static graph, or compiled by CINN."""

from typing import Any

import numpy as np
import paddle
from paddlenlp import transformers as nlp

from ...worker.contract import Context, Unsupported, Workload
from . import TrainStep, runtime
from .models import Source

LOSS_SCALE = 2.0**8  # low enough that fp16 skips none of the first steps, whose outputs are compared
_CLASSIFIERS = {
    "ernie": nlp.ErnieForSequenceClassification,
    "bert": nlp.BertForSequenceClassification,
    "gpt": nlp.GPTForSequenceClassification,
}


class Classifier(paddle.nn.Layer):
    def __init__(self, model: paddle.nn.Layer) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: paddle.Tensor, classes: paddle.Tensor) -> paddle.Tensor:
        return paddle.nn.functional.cross_entropy(self.model(ids).astype("float32"), classes)


def build(params: TrainStep, context: Context) -> Workload:
    runtime.start(params, context)
    source = Source(params, dropout=not context.checking)
    source.check_length("seq_len", params.seq_len)
    source.config.update({"num_labels": 2, "eos_token_id": 0})  # GPT classifies the last token before an end token
    model = _CLASSIFIERS[params.shape.family](source.config)
    source.fill(model)
    classifier = Classifier(model) if params.mode == "eager" else _static(Classifier(model), params)

    random = np.random.default_rng(params.seed)
    ids = paddle.to_tensor(random.integers(1, min(params.IDS_BELOW, source.vocab), (params.batch_size, params.seq_len)))
    classes = paddle.to_tensor(random.integers(2, size=params.batch_size))
    optimizer = paddle.optimizer.AdamW(
        params.learning_rate, parameters=model.parameters(), weight_decay=params.weight_decay
    )
    scaler = paddle.amp.GradScaler(params.precision == "fp16", **runtime.scaling(LOSS_SCALE))
    unchecked = params.mode != "eager"

    def step() -> paddle.Tensor:
        nonlocal unchecked
        with runtime.autocast(params):
            loss = classifier(ids, classes)
            if unchecked:
                unchecked = False
                _check_compiler(classifier.forward, params, ids, classes)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        return loss.detach()

    return Workload(
        step=step,
        items=params.batch_size,
        precision=params.precision,
        flops=params.flops(source.shape),
        compiles=params.mode != "eager",
    )


def _static(classifier: Classifier, params: TrainStep) -> Any:
    if params.mode == "cinn":
        if not paddle.is_compiled_with_cinn():
            raise Unsupported("this build of Paddle has no CINN")
        paddle.base.core._set_prim_all_enabled(True)  # FLAGS_prim_all, which is read only at import
        paddle.set_flags({"FLAGS_deny_cinn_ops": params.deny_cinn_ops})
    return paddle.jit.to_static(classifier, full_graph=True, backend="CINN" if params.mode == "cinn" else None)


def _check_compiler(function: Any, params: TrainStep, *inputs: paddle.Tensor) -> None:
    """Paddle may skip CINN when asked for it, and a flag may switch it on when not: look at what was built."""
    _, partial = function.get_concrete_program(*inputs, is_train=True)
    operators = [operator.name() for operator in partial.program.forward_program.global_block().ops]
    if ("cinn_runtime.jit_kernel" in operators) != (params.mode == "cinn"):
        raise Unsupported("CINN compiled nothing" if params.mode == "cinn" else "FLAGS_use_cinn switched CINN on")
