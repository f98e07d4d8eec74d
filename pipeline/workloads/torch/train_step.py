"""One training step of two-class sequence classification."""

from typing import Any

import torch
import transformers

from ...worker.contract import Context, Workload
from . import TrainStep, labels, models, runtime
from .optimizers import WeightDrift, adam_options


def build(params: TrainStep, context: Context) -> Workload:
    device = runtime.start(params, context)
    model = _load_classifier(params, device, dropout=not context.checking)
    ids, classes = make_batch(params, model.config.vocab_size, device)
    mask = _attention_mask(params, device)

    def loss_of(ids: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        logits = model(input_ids=ids, attention_mask=mask).logits
        return torch.nn.functional.cross_entropy(logits.float(), classes)

    with labels.OperatorLog() as operators, runtime.autocast(params, device):
        loss_of(ids[:1], classes[:1])
    operators.check_precision(runtime.DTYPES[params.precision])
    if params.fused_attention:
        operators.check_fused_attention()

    forward = runtime.compiled(loss_of, params) if params.compile else loss_of
    optimizer = torch.optim.AdamW(
        model.parameters(), params.learning_rate, weight_decay=params.weight_decay, **adam_options(params)
    )
    scaler = torch.GradScaler(device.type, params.LOSS_SCALE, enabled=params.precision == "fp16")
    runtime.reset_peak_memory(device)

    def update() -> torch.Tensor:
        optimizer.zero_grad()
        with runtime.autocast(params, device):
            loss = forward(ids, classes)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    step = runtime.Captured(update) if params.cuda_graph else update
    return Workload(
        step=with_drift(step, model, params) if context.checking else step,
        items=params.batch_size,
        precision=params.precision,
        flops=params.flops(models.shape_of(model.config)),
        compiles=params.compile or params.cuda_graph,
    )


def make_batch(params: TrainStep, vocab: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Make random token ids, none of which is padding, and a random class for each sequence."""
    random = torch.Generator().manual_seed(params.seed)
    ids = torch.randint(1, min(params.IDS_BELOW, vocab), (params.batch_size, params.seq_len), generator=random)
    classes = torch.randint(2, (params.batch_size,), generator=random)
    return ids.to(device), classes.to(device)


def with_drift(step: Any, model: Any, params: TrainStep) -> Any:
    """Make a step return, beside its loss, how far the weights have moved in units of the learning rate."""
    drift = WeightDrift(model.parameters())
    return lambda: [step(), drift.distance() / params.learning_rate]


def _load_classifier(params: TrainStep, device: torch.device, dropout: bool) -> Any:
    auto_class = transformers.AutoModelForSequenceClassification
    model = models.load(auto_class, params, device, dropout=dropout, fused_attention=params.fused_attention)
    models.shape_of(model.config).check_length("seq_len", params.seq_len)
    if model.config.num_labels != 2:
        raise ValueError(f"weights: {params.weights} has {model.config.num_labels} classes, not 2")
    # GPT classifies the last token that is not padding, so it must know which token that is.
    model.config.update({"pad_token_id": 0, "use_cache": False})
    return model.train()


def _attention_mask(params: TrainStep, device: torch.device) -> torch.Tensor:
    """Make the mask once. transformers would make it anew in each step, by calls that cannot be captured."""
    mask = torch.zeros(1, 1, params.seq_len, params.seq_len, device=device, dtype=runtime.DTYPES[params.precision])
    if params.shape.family == "gpt":
        return mask.fill_(-torch.inf).triu(1)
    return mask
