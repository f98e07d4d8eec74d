"""One update of BERT: merged passes, loss scaling, fp32 copies of half weights, and the ranks' share in them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from ...worker.contract import Context
from ..batches import Batch
from . import Pretrain, runtime
from .bert import Bert
from .optimizers import Lamb, adam_options, local

# A checkpoint holds each rank's own tensors, so it fits only a case that lays them out alike.
_LAYOUT = ("data_parallel", "sharding", "optimizer", "pure_half")


@torch.no_grad()
def _copy(pairs: list[tuple[Any, Any]]) -> None:
    """Into the first of each pair, in a few kernels."""
    if pairs:
        torch._foreach_copy_(*map(local, zip(*pairs, strict=True)))


class Trainer:
    def __init__(self, bert: Bert, params: Pretrain, context: Context, device: torch.device) -> None:
        self._params, self._context, self._device = params, context, device
        if params.pure_half:
            bert.layers.to(bert.dtype)
        self._model = self._spread(bert)
        self._weights = list(bert.parameters())
        # What the optimizer updates: a half weight is too coarse to take a small step.
        self.masters = [each if each.dtype == torch.float32 else each.detach().float() for each in self._weights]
        self._copied = [pair for pair in zip(self._weights, self.masters, strict=True) if pair[0] is not pair[1]]
        self._optimizer = self._make_optimizer()
        scaling = {"growth_interval": params.GROWTH_INTERVAL, "enabled": params.precision == "fp16"}
        self.scaler = torch.GradScaler(device.type, params.loss_scale, **scaling)

    def set_rate(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            key = "rate" if "rate" in group else "lr"
            # A captured update reads its rate from the device.
            group[key] = group[key].fill_(rate) if self._params.cuda_graph else rate

    def update(self, batch: Batch) -> torch.Tensor:
        """Train on this rank's share of a batch, and return the loss over all ranks."""
        passes = self._params.passes
        for tensor in (*self._weights, *self.masters):
            tensor.grad = None
        total = torch.zeros((), device=self._device)
        for left, parts in enumerate(zip(*(each.chunk(passes) for each in batch), strict=True), 1 - passes):
            with self._exchanging(left == 0):
                with runtime.autocast(self._params, self._device):
                    loss = self._model(Batch(*parts)) / passes
                self.scaler.scale(loss).backward()
            total += loss.detach()
        for _, master in self._copied:
            master.grad = torch.empty_like(master)
        _copy([(master.grad, weight.grad) for weight, master in self._copied])
        self.scaler.step(self._optimizer)
        self.scaler.update()
        _copy(self._copied)
        if self._context.ranks > 1:
            dist.all_reduce(total)
        return total / self._context.ranks

    def save(self, folder: Path) -> None:
        state = {
            "layout": self._layout(),
            "weights": local(each.detach() for each in self.masters),
            "optimizer": self._own_optimizer().state_dict()["state"],
            "scaler": self.scaler.state_dict(),
            "random": self._generator().get_state(),
        }
        torch.save(state, folder / f"rank{self._context.rank}.pt")

    @torch.no_grad()
    def restore(self, folder: Path) -> None:
        # Rank 0 always has a file, so a wrong number of ranks is named as such.
        layout = torch.load(folder / "rank0.pt", map_location="cpu", mmap=True)["layout"]
        if differing := [key for key, value in self._layout().items() if layout[key] != value]:
            raise ValueError(f"resume: {folder} was saved with another {' and '.join(differing)}")
        state = torch.load(folder / f"rank{self._context.rank}.pt", map_location="cpu")
        for master, saved in zip(local(self.masters), state["weights"], strict=True):
            master.copy_(saved)
        _copy(self._copied)
        optimizer = self._own_optimizer()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state["optimizer"]})  # settings stay the case's
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self._generator().set_state(state["random"])

    def _spread(self, bert: Bert) -> Any:
        if self._context.ranks == 1:
            return bert
        if self._params.sharding < 2:  # gradients are reduced in buckets, during the backward pass
            return DistributedDataParallel(bert, broadcast_buffers=False)
        mesh = init_device_mesh(self._device.type, (self._context.ranks,))
        for module in (*bert.layers, bert):
            fully_shard(module, mesh=mesh, reshard_after_forward=self._params.sharding == 3)
        return bert

    @contextlib.contextmanager
    def _exchanging(self, last_pass: bool) -> Iterator[None]:
        # Sharded gradients are reduced on every pass, or each rank would hold them whole in between.
        defer = isinstance(self._model, DistributedDataParallel) and not last_pass
        with self._model.no_sync() if defer else contextlib.nullcontext():
            yield

    def _make_optimizer(self) -> Any:
        params = self._params

        def rate() -> Any:
            return torch.zeros((), device=self._device) if params.cuda_graph else 0.0

        # Biases and norms neither decay nor take LAMB's rescaling.
        matrices = {"params": [each for each in self.masters if each.ndim > 1], "weight_decay": params.weight_decay}
        matrices |= {"lr": 1.0, "rate": rate()} if params.optimizer == "lamb" else {"lr": rate()}
        groups = [
            matrices,
            {"params": [each for each in self.masters if each.ndim < 2], "weight_decay": 0, "lr": rate()},
        ]
        kind = Lamb if params.optimizer == "lamb" else torch.optim.AdamW
        options = adam_options(params.fused_optimizer, params.cuda_graph) | {"eps": 1e-6}
        return ZeroRedundancyOptimizer(groups, kind, **options) if params.sharding == 1 else kind(groups, **options)

    def _own_optimizer(self) -> Any:
        return self._optimizer.optim if self._params.sharding == 1 else self._optimizer

    def _layout(self) -> dict[str, Any]:
        shapes = [list(each.shape) for each in self.masters]
        return {key: getattr(self._params, key) for key in _LAYOUT} | {"model": shapes}

    def _generator(self) -> torch.Generator:
        on_gpu = self._device.type == "cuda"
        return torch.cuda.default_generators[self._device.index] if on_gpu else torch.default_generator
