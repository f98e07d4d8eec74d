"""BERT pre-training: the data, the schedule, the checkpoints and the log around the trainer's update."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import transformers

from ....worker.contract import Context, Reading, Workload
from ... import reports
from ...batches import TimedLoader
from ...checkpoints import Checkpoints
from ...models import read_bert_config
from .. import Pretrain, models, runtime
from ..optimizers import WeightDrift
from . import data
from .bert import Bert
from .trainer import Trainer


def build(params: Pretrain, context: Context) -> Workload:
    device = runtime.start(params, context)
    model = load_model(params, device, dropout=not context.checking)
    training = Training(params, context, model, device)
    runtime.reset_peak_memory(device)
    return Workload(
        step=with_drift(training.step, training.trainer.master_weights) if context.checking else training.step,
        items=params.batch_size,
        precision=params.precision,
        flops=params.flops(models.shape_of(model.config)),
        compiles=params.compile or params.cuda_graph,
        between=training.save_if_due,
        report=training.report,
    )


def load_model(params: Pretrain, device: torch.device, dropout: bool, fused_attention: bool = False) -> Any:
    """Make transformers' BertForPreTraining, with its vocabulary padded."""
    settings = read_bert_config(params.config) if params.config else {}
    settings.pop("model_type", None)
    auto_class = transformers.AutoModelForPreTraining
    model = models.load(auto_class, params, device, settings, dropout=dropout, fused_attention=fused_attention)
    models.shape_of(model.config).check_length("seq_len", params.seq_len)
    if model.config.vocab_size % params.VOCAB_MULTIPLE != 0:
        model.resize_token_embeddings(pad_to_multiple_of=params.VOCAB_MULTIPLE, mean_resizing=False)
    return model.train()


def with_drift(step: Callable[[], torch.Tensor], weights: Iterable[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
    """Make a step return, beside its loss, how far the weights have moved.

    During the warm-up that is a tiny number. As a logarithm it is of the same size as the loss.
    """
    drift = WeightDrift(weights)
    return lambda: [step(), drift.distance().log()]


class Training:
    """One rank's training run, from its start or from a checkpoint."""

    def __init__(self, params: Pretrain, context: Context, model: Any, device: torch.device) -> None:
        self._params = params
        self._context = context
        self._device = device
        self._dataset = data.open_dataset(params, model.config, context)
        self._batch = data.device_buffers(params, device)

        bert = Bert(model, params, self._dataset.most_masked)
        bert.check_labels(self._batch)
        if params.compile:
            bert.compile_parts()
        self.trainer = Trainer(bert, params, context, device)
        update = partial(self.trainer.update, self._batch)
        self._update = runtime.Captured(update) if params.cuda_graph else update
        torch.manual_seed(params.seed + context.rank)  # Each rank drops other units.

        self._checkpoints = Checkpoints(params, context, self._barrier, self._dataset.steps_per_epoch)
        start = self._checkpoints.resume(self.trainer.restore)
        self._steps_done = start.steps
        self._loader = TimedLoader(self._dataset.batches(start))
        self._losses: list[torch.Tensor] = []  # They stay on the device until the report, so no step waits for them.

    def step(self) -> torch.Tensor:
        self._steps_done += 1
        for buffer, loaded in zip(self._batch, self._loader.next_batch(), strict=True):
            buffer.copy_(torch.as_tensor(loaded), non_blocking=True)
        self.trainer.set_learning_rate(self._params.learning_rate_at(self._steps_done))
        loss = self._update().clone()  # A captured update overwrites its last result.
        self._losses.append(loss)
        return loss

    def save_if_due(self) -> None:
        self._checkpoints.save_if_due(self._steps_done, self.trainer.save)

    def report(self, seconds: list[float]) -> dict[str, Reading]:
        data_wait = torch.tensor(self._loader.mean_wait(len(seconds)), device=self._device)
        if self._context.ranks > 1:
            dist.all_reduce(data_wait, dist.ReduceOp.MAX)
        if self._context.rank != 0:
            return {}
        losses = torch.stack(self._losses).tolist()
        log = reports.TrainingLog(losses, self._steps_done, self._dataset.steps_per_epoch, data_wait.item())
        return reports.pretraining(self._params, seconds, log) | self._checkpoints.readings()

    def _barrier(self) -> None:
        runtime.synchronize(self._device)
        if self._context.ranks > 1:
            dist.barrier()
