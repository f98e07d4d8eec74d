"""One training step of two-class sequence classification: eager, as a static graph, or compiled by CINN."""

from collections.abc import Callable

import numpy as np
import paddle
from paddlenlp import transformers as nlp

from ...worker.contract import Context, Workload
from . import TrainStep, runtime
from .compiling import Compiled
from .models import ModelSource

_CLASSIFIERS = {
    "ernie": nlp.ErnieForSequenceClassification,
    "bert": nlp.BertForSequenceClassification,
    "gpt": nlp.GPTForSequenceClassification,
}


class ClassifierLoss(paddle.nn.Layer):
    """The model and its loss as one layer, so that one graph holds both."""

    def __init__(self, model: paddle.nn.Layer) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: paddle.Tensor, classes: paddle.Tensor) -> paddle.Tensor:
        return paddle.nn.functional.cross_entropy(self.model(ids).astype("float32"), classes)


def build(params: TrainStep, context: Context) -> Workload:
    runtime.start(params, context)
    source = ModelSource(params, dropout=not context.checking)
    source.shape.check_length("seq_len", params.seq_len)
    # GPT classifies the last token before an end token. The random ids start at 1, so that is the last of all.
    source.config.update({"num_labels": 2, "eos_token_id": 0})
    model = _CLASSIFIERS[params.shape.family](source.config)
    source.load_weights(model)
    layer = ClassifierLoss(model)
    loss_of: Callable[..., paddle.Tensor] = layer if params.mode == "eager" else Compiled(layer, params)

    random = np.random.default_rng(params.seed)
    ids_below = min(params.IDS_BELOW, source.vocab)
    ids = paddle.to_tensor(random.integers(1, ids_below, (params.batch_size, params.seq_len)))
    classes = paddle.to_tensor(random.integers(2, size=params.batch_size))
    optimizer = paddle.optimizer.AdamW(
        params.learning_rate, parameters=model.parameters(), weight_decay=params.weight_decay
    )
    scaler = runtime.loss_scaler(params, params.LOSS_SCALE)
    runtime.reset_peak_memory()

    def step() -> paddle.Tensor:
        with runtime.autocast(params):
            loss = loss_of(ids, classes)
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
