"""BERT pre-training: the data, the schedule, the checkpoints and the log around a trainer's update."""

from pathlib import Path
from typing import Any

import paddle

from ....worker.contract import Context, Reading, Unsupported, Workload
from ... import reports
from ...batches import TimedLoader
from ...checkpoints import Checkpoints
from ...models import read_bert_config, round_up
from .. import Engine, Pretrain, runtime
from ..models import ModelSource
from . import data
from .executor_trainer import ExecutorTrainer
from .loop_trainer import LoopTrainer

_AMPERE = 8  # The major number of its compute capability.


def build(params: Pretrain, context: Context) -> Workload:
    if params.fused_optimizer:
        raise Unsupported("fused_optimizer: Paddle 3 has no fused LAMB")
    runtime.start(params, context)
    if params.fused_attention and paddle.device.cuda.get_device_capability()[0] < _AMPERE:
        raise Unsupported("flash attention needs Ampere or later")
    # On a GPU, Paddle's ordinary Linear adds its bias inside the product unless it is told not to.
    runtime.set_flag("FLAGS_use_legacy_linear", not params.fused_gemm_epilogue)

    settings = read_bert_config(params.config) if params.config else {}
    source = ModelSource(params, dropout=not context.checking, settings=settings)
    source.shape.check_length("seq_len", params.seq_len)
    source.config.vocab_size = round_up(source.vocab, params.VOCAB_MULTIPLE)
    training = Training(params, context, source)
    runtime.reset_peak_memory()
    return Workload(
        step=training.step,
        items=params.batch_size,
        precision=params.precision,
        flops=params.flops(source.shape),
        compiles=params.engine is not Engine.EAGER,
        between=training.save_if_due,
        report=training.report,
    )


class Training:
    """One rank's training run, from its start or from a checkpoint."""

    def __init__(self, params: Pretrain, context: Context, source: ModelSource) -> None:
        self._params = params
        self._context = context
        self._dataset = data.open_dataset(params, source, context.rank)
        # Paddle asks for the rate of step 0 as it makes the schedule.
        self._schedule = paddle.optimizer.lr.LambdaDecay(1.0, lambda step: params.learning_rate_at(max(1, step)))
        self._trainer: ExecutorTrainer | LoopTrainer
        if params.engine is Engine.EXECUTOR:
            self._trainer = ExecutorTrainer(source, params, self._schedule, self._dataset.most_masked)
        else:
            self._trainer = LoopTrainer(source, params, self._schedule, self._dataset.most_masked, context)

        self._checkpoints = Checkpoints(params, context, self._barrier, self._dataset.steps_per_epoch)
        start = self._checkpoints.resume(self._restore)
        self._steps_done = start.steps
        self._loader = TimedLoader(self._dataset.batches(start))
        self._losses: list[Any] = []  # They stay on the device until the report, so that no step waits for them.

    def step(self) -> Any:
        self._steps_done += 1
        self._schedule.step(self._steps_done)
        # Each step and rank has a seed of its own, so a resumed run drops the same units as one that never stopped.
        paddle.seed(self._params.seed + self._steps_done * self._context.ranks + self._context.rank)
        loss = self._trainer.update(data.as_tensors(self._loader.next_batch()))
        self._losses.append(loss)
        return loss

    def save_if_due(self) -> None:
        self._checkpoints.save_if_due(self._steps_done, self._save)

    def report(self, seconds: list[float]) -> dict[str, Reading]:
        data_wait = paddle.to_tensor([self._loader.mean_wait(len(seconds))])
        if self._context.ranks > 1:
            paddle.distributed.all_reduce(data_wait, paddle.distributed.ReduceOp.MAX)
        if self._context.rank != 0:
            return {}
        losses = [float(loss) for loss in self._losses]
        log = reports.TrainingLog(losses, self._steps_done, self._dataset.steps_per_epoch, data_wait.item())
        return reports.pretraining(self._params, seconds, log) | self._checkpoints.readings()

    def _barrier(self) -> None:
        runtime.synchronize()
        if self._context.ranks > 1:
            paddle.distributed.barrier()

    def _state_file(self, folder: Path) -> Path:
        """With sharding each rank has a file. Without it all ranks are alike, and share the first one's."""
        return folder / f"rank{self._context.rank if self._params.sharding else 0}.pdstate"

    def _save(self, folder: Path) -> None:
        if self._params.sharding or self._context.rank == 0:
            checkpoint = {"layout": _layout(self._params), "state": self._trainer.state()}
            paddle.save(checkpoint, str(self._state_file(folder)))

    def _restore(self, folder: Path) -> None:
        file = self._state_file(folder)
        checkpoint: Any = paddle.load(str(file)) if file.exists() else {"layout": "fewer shards"}
        layout = _layout(self._params)
        if checkpoint["layout"] != layout:
            raise ValueError(f"resume: {folder} was saved with {checkpoint['layout']}, and this case has {layout}")
        self._trainer.restore(checkpoint["state"])


def _layout(params: Pretrain) -> str:
    """Describe what decides the contents of a checkpoint. Checkpoints store this text, so its wording must stay."""
    parts = ["an executor" if params.engine is Engine.EXECUTOR else "a loop", params.optimizer, params.precision]
    if params.pure_half:
        parts.append("pure_half")
    if params.sharding:
        parts.append(f"sharding {params.sharding} over {params.ranks} ranks")
    return ", ".join(parts)
