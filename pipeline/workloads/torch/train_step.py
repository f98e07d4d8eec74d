"""One training step of two-class sequence classification."""

import torch
import transformers

from ...worker.contract import Context, Workload
from . import TrainStep, labels, models, runtime
from .optimizers import Moved, adam_options

LOSS_SCALE = 2.0**8  # low enough that fp16 skips none of the first steps, whose outputs are compared


def build(params: TrainStep, context: Context) -> Workload:
    device = runtime.start(params, context)
    task = transformers.AutoModelForSequenceClassification
    model = models.load(task, params, device, dropout=not context.checking, fused=params.fused_attention).train()
    models.check_length(model.config, "seq_len", params.seq_len)
    if model.config.num_labels != 2:
        raise ValueError(f"weights: {params.weights} has {model.config.num_labels} classes, not 2")
    model.config.update({"pad_token_id": 0, "use_cache": False})  # GPT classifies the last token that is not padding
    ids, classes = batch(params, model.config.vocab_size, device)
    # Left to transformers, the mask is made anew in each step, by calls that cannot be captured.
    mask = torch.zeros(1, 1, params.seq_len, params.seq_len, device=device, dtype=runtime.DTYPES[params.precision])
    if params.shape.family == "gpt":
        mask = mask.fill_(-torch.inf).triu(1)

    def loss_of(ids: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(input_ids=ids, attention_mask=mask).logits.float(), classes)

    with labels.Operators() as seen, runtime.autocast(params, device):
        loss_of(ids[:1], classes[:1])
    seen.check_precision(runtime.DTYPES[params.precision])
    seen.check_attention(params.fused_attention)

    forward = runtime.compiled(loss_of) if params.compile else loss_of
    options = adam_options(params.fused_optimizer, params.cuda_graph)
    optimizer = torch.optim.AdamW(model.parameters(), params.learning_rate, weight_decay=params.weight_decay, **options)
    scaler = torch.GradScaler(device.type, LOSS_SCALE, enabled=params.precision == "fp16")

    def update() -> torch.Tensor:
        optimizer.zero_grad()
        with runtime.autocast(params, device):
            loss = forward(ids, classes)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    step = runtime.Captured(update) if params.cuda_graph else update
    moved = Moved(model.parameters()) if context.checking else None
    return Workload(
        step=(lambda: [step(), moved.distance() / params.learning_rate]) if moved else step,
        items=params.batch_size,
        precision=params.precision,
        flops=params.flops(models.shape_of(model.config)),
        compiles=params.compile or params.cuda_graph,
    )


def batch(params: TrainStep, vocab: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    random = torch.Generator().manual_seed(params.seed)
    ids = torch.randint(1, min(params.IDS_BELOW, vocab), (params.batch_size, params.seq_len), generator=random)
    return ids.to(device), torch.randint(2, (params.batch_size,), generator=random).to(device)
