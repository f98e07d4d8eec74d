"""BERT pre-training: the data, the schedule, the checkpoints and the log around a trainer's update."""

from pathlib import Path
from typing import Any

import paddle

from ...worker.contract import Context, Reading, Unsupported, Workload
from .. import reports
from ..checkpoints import Checkpoints
from ..models import read_bert_config
from . import Pretrain, runtime
from .bert import Synthetic
from .models import Source
from .trainers import Loop, Program


def build(params: Pretrain, context: Context) -> Workload:
    runtime.start(params, context)
    _check_build(params)
    settings = read_bert_config(params.config) if params.config else {}
    source = Source(params, dropout=not context.checking, settings=settings)
    source.check_length("seq_len", params.seq_len)
    source.config.vocab_size += -source.vocab % 8
    schedule = paddle.optimizer.lr.LambdaDecay(1.0, lambda step: params.rate(max(1, step)))
    trainer = (
        Program(source, params, schedule) if params.engine == "executor" else Loop(source, params, schedule, context)
    )

    def wait() -> None:
        runtime.wait()
        if context.ranks > 1:
            paddle.distributed.barrier()

    # Each rank keeps its own shard. Without sharding all ranks are alike, and the first speaks for them.
    file = f"rank{context.rank if params.sharding else 0}.pdstate"
    layout = _layout(params)

    def save(folder: Path) -> None:
        if params.sharding or context.rank == 0:
            paddle.save({"layout": layout, "state": trainer.state()}, str(folder / file))

    def restore(folder: Path) -> None:
        saved: Any = paddle.load(str(folder / file)) if (folder / file).exists() else {"layout": "fewer shards"}
        if saved["layout"] != layout:
            raise ValueError(f"resume: {folder} was saved with {saved['layout']}, and this case has {layout}")
        trainer.restore(saved["state"])

    checkpoints = Checkpoints(params, context, wait)
    done = checkpoints.resume(restore)
    loader = iter(paddle.io.DataLoader(Synthetic(params, source.vocab, context.rank, done), batch_size=None))
    losses: list[Any] = []

    def step() -> Any:
        nonlocal done
        done += 1
        schedule.step(done)
        paddle.seed(params.seed + done * context.ranks + context.rank)  # a resumed run drops the same units
        losses.append(trainer.update(loader.__next__))
        return losses[-1]

    def report(seconds: list[float]) -> dict[str, Reading]:
        if context.rank:
            return {}
        return reports.pretraining(params, seconds, [float(loss) for loss in losses], done) | checkpoints.readings()

    return Workload(
        step=step,
        items=params.batch_size,
        precision=params.precision,
        flops=params.flops(source.shape),
        compiles=params.engine != "eager",
        between=lambda: checkpoints.save_if_due(done, save),
        report=report,
    )


def _layout(params: Pretrain) -> str:
    """What decides the contents of a checkpoint."""
    parts = ["an executor" if params.engine == "executor" else "a loop", params.optimizer, params.precision]
    parts += [name for name in ("pure_half", "fused_optimizer") if getattr(params, name)]
    return ", ".join(parts + [f"sharding {params.sharding} over {params.ranks} ranks"] * bool(params.sharding))


def _check_build(params: Pretrain) -> None:
    if params.fused_optimizer and paddle.framework.use_pir_api():
        raise Unsupported(f"DistributedFusedLamb needs the old IR, which Paddle {paddle.__version__} has replaced")
    if params.fused_attention and paddle.device.cuda.get_device_capability()[0] < 8:
        raise Unsupported("flash attention needs Ampere or later")
