"""BERT pre-training: the data, the schedule, the checkpoints and the log around `trainer`'s update."""

import itertools
from collections.abc import Iterator

import torch
import torch.distributed as dist
import transformers
from torch.utils.data import DataLoader, TensorDataset

from ...worker.contract import Context, Reading, Unsupported, Workload
from .. import reports
from ..batches import Batch
from ..checkpoints import Checkpoints
from ..models import read_bert_config
from . import Pretrain, labels, models, runtime
from .bert import Bert, synthetic
from .optimizers import Moved
from .trainer import Trainer


def build(params: Pretrain, context: Context) -> Workload:
    device = runtime.start(params, context)
    model = load(params, device, dropout=not context.checking)
    epoch = Batch(*(each.chunk(context.ranks, 1)[context.rank] for each in synthetic(params, model.config.vocab_size)))
    batch = Batch(*(each[0].to(device, copy=True) for each in epoch))  # refilled in place, as a captured update needs
    bert = Bert(model, params)
    _check_labels(bert, Batch(*(each[:1] for each in batch)), params, device)
    if params.compile:
        bert.compile_parts()
    trainer = Trainer(bert, params, context, device)
    torch.manual_seed(params.seed + context.rank)  # each rank drops other units

    def wait() -> None:
        runtime.wait(device)
        if context.ranks > 1:
            dist.barrier()

    checkpoints = Checkpoints(params, context, wait)
    done = checkpoints.resume(trainer.restore)
    loader, losses = _loader(epoch, done, device), []
    update = runtime.Captured(lambda: trainer.update(batch)) if params.cuda_graph else lambda: trainer.update(batch)

    def step() -> torch.Tensor:
        nonlocal done
        done += 1
        for target, loaded in zip(batch, next(loader), strict=True):
            target.copy_(loaded, non_blocking=True)
        trainer.set_rate(params.rate(done))
        losses.append(update().clone())
        return losses[-1]

    def report(seconds: list[float]) -> dict[str, Reading]:
        if context.rank:
            return {}
        return reports.pretraining(params, seconds, torch.stack(losses).tolist(), done) | checkpoints.readings()

    moved = Moved(trainer.masters) if context.checking else None
    return Workload(
        step=(lambda: [step(), moved.distance().log()]) if moved else step,
        items=params.batch_size,
        precision=params.precision,
        flops=params.flops(models.shape_of(model.config)),
        compiles=params.compile or params.cuda_graph,
        between=lambda: checkpoints.save_if_due(done, trainer.save),
        report=report,
    )


def load(params: Pretrain, device: torch.device, dropout: bool, fused: bool = False) -> transformers.PreTrainedModel:
    settings = read_bert_config(params.config) if params.config else {}
    settings.pop("model_type", None)
    model = models.load(transformers.AutoModelForPreTraining, params, device, settings, dropout=dropout, fused=fused)
    models.check_length(model.config, "seq_len", params.seq_len)
    if model.config.vocab_size % 8:
        model.resize_token_embeddings(pad_to_multiple_of=8, mean_resizing=False)
    return model.train()


def _loader(epoch: Batch, done: int, device: torch.device) -> Iterator[list[torch.Tensor]]:
    order = (step % len(epoch.ids) for step in itertools.count(done))
    # With a generator of its own, it leaves the restored one that drives dropout alone.
    options = {"pin_memory": device.type == "cuda", "generator": torch.Generator()}
    return iter(DataLoader(TensorDataset(*epoch), batch_size=None, sampler=order, **options))


def _check_labels(bert: Bert, batch: Batch, params: Pretrain, device: torch.device) -> None:
    hidden, mask = bert.embed(batch)
    again = 0
    for layer in bert.layers if params.recompute else bert.layers[:1]:
        with labels.Operators() as forward, runtime.autocast(params, device):
            output = layer(hidden.detach(), mask)
        with labels.Operators() as backward:
            output.sum().backward()
        layer.zero_grad()
        again += backward.calls["native_layer_norm"] > 0
    forward.check_precision(bert.dtype)
    forward.check_attention(params.fused_attention)
    if params.fused_gemm_epilogue and not forward.calls["addmm"]:
        raise Unsupported("torch added the biases apart from their matrix products")
    if again != (asked := params.recomputed(len(bert.layers))):
        raise Unsupported(f"the backward pass recomputed {again} layers, not {asked}")
