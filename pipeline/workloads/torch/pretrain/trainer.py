"""One update of BERT: merged passes, loss scaling, fp32 copies of half weights, and the ranks' share in them."""

import contextlib
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from ....worker.contract import Context
from ...batches import Batch
from .. import Pretrain, runtime
from ..optimizers import Lamb, adam_options, local_parts
from .bert import Bert

# A checkpoint holds each rank's own tensors, so it fits only a case that agrees with it on these.
_LAYOUT_PARAMETERS = ("data_parallel", "sharding", "optimizer", "pure_half")
_ADAM_EPSILON = 1e-6  # As in BERT's own optimizer, and in LAMB's paper.


class Trainer:
    def __init__(self, bert: Bert, params: Pretrain, context: Context, device: torch.device) -> None:
        self._params = params
        self._context = context
        self._device = device
        if params.pure_half:
            bert.layers.to(bert.dtype)
        self._model = self._distribute(bert)
        self._weights = list(bert.parameters())

        # The optimizer updates the master weights. A half weight is too coarse to take a small step, so its master is
        # a copy in fp32. Any other weight is its own master.
        self.master_weights: list[torch.Tensor] = []
        self._half_weights: list[torch.Tensor] = []
        self._fp32_copies: list[torch.Tensor] = []
        for weight in self._weights:
            if weight.dtype == torch.float32:
                self.master_weights.append(weight)
            else:
                copy = weight.detach().float()
                self.master_weights.append(copy)
                self._half_weights.append(weight)
                self._fp32_copies.append(copy)

        self._optimizer = self._make_optimizer()
        self._scaler = torch.GradScaler(
            device.type, params.loss_scale, growth_interval=params.GROWTH_INTERVAL, enabled=params.precision == "fp16"
        )

    def set_learning_rate(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            key = "rate" if "rate" in group else "lr"  # Lamb explains why some of its groups have both.
            if self._params.cuda_graph:
                group[key].fill_(rate)
            else:
                group[key] = rate

    def update(self, batch: Batch) -> torch.Tensor:
        """Train on this rank's share of a batch, and return the loss over all ranks."""
        for tensor in (*self._weights, *self._fp32_copies):
            tensor.grad = None
        total_loss = self._accumulate_gradients(batch)

        for copy in self._fp32_copies:
            copy.grad = torch.empty_like(copy)
        _copy_all([copy.grad for copy in self._fp32_copies], [weight.grad for weight in self._half_weights])
        self._scaler.step(self._optimizer)
        self._scaler.update()
        _copy_all(self._half_weights, self._fp32_copies)

        if self._context.ranks > 1:
            dist.all_reduce(total_loss)
        return total_loss / self._context.ranks

    def save(self, folder: Path) -> None:
        state = {
            "layout": self._layout(),
            "weights": local_parts(weight.detach() for weight in self.master_weights),
            "optimizer": self._local_optimizer().state_dict()["state"],
            "scaler": self._scaler.state_dict(),
            "random": self._dropout_generator().get_state(),
        }
        torch.save(state, folder / f"rank{self._context.rank}.pt")

    @torch.no_grad()
    def restore(self, folder: Path) -> None:
        # Rank 0 always has a file, so a wrong number of ranks is reported as such and not as a missing file.
        saved_layout = torch.load(folder / "rank0.pt", map_location="cpu", mmap=True)["layout"]
        differing = [key for key, value in self._layout().items() if saved_layout[key] != value]
        if differing:
            raise ValueError(f"resume: {folder} was saved with another {' and '.join(differing)}")

        state = torch.load(folder / f"rank{self._context.rank}.pt", map_location="cpu")
        for master, saved in zip(local_parts(self.master_weights), state["weights"], strict=True):
            master.copy_(saved)
        _copy_all(self._half_weights, self._fp32_copies)
        # Only the optimizer's state is restored. Its settings stay those of the case.
        optimizer = self._local_optimizer()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state["optimizer"]})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self._dropout_generator().set_state(state["random"])

    def _distribute(self, bert: Bert) -> Any:
        """Wrap the model for several ranks. At stage 1 it is the optimizer that is sharded."""
        if self._context.ranks == 1:
            return bert
        if self._params.sharding < 2:
            return DistributedDataParallel(bert, broadcast_buffers=False)
        mesh = init_device_mesh(self._device.type, (self._context.ranks,))
        for module in (*bert.layers, bert):
            fully_shard(module, mesh=mesh, reshard_after_forward=self._params.sharding == 3)
        return bert

    def _accumulate_gradients(self, batch: Batch) -> torch.Tensor:
        """Run each micro-batch forward and backward, and return their mean loss."""
        passes = self._params.passes
        total_loss = torch.zeros((), device=self._device)
        micro_batches = zip(*(tensor.chunk(passes) for tensor in batch), strict=True)
        for number, tensors in enumerate(micro_batches, start=1):
            # Whole gradients are reduced after the last pass alone. Sharded ones are reduced after every pass, or
            # each rank would hold them whole in between.
            defer_reduction = number < passes and isinstance(self._model, DistributedDataParallel)
            with self._model.no_sync() if defer_reduction else contextlib.nullcontext():
                with runtime.autocast(self._params, self._device):
                    loss = self._model(Batch(*tensors)) / passes
                self._scaler.scale(loss).backward()
            total_loss += loss.detach()
        return total_loss

    def _make_optimizer(self) -> Any:
        """Make LAMB or AdamW. Biases and norms neither decay nor take LAMB's rescaling."""
        params = self._params
        matrices = {
            "params": [weight for weight in self.master_weights if weight.ndim > 1],
            "weight_decay": params.weight_decay,
        }
        if params.optimizer == "lamb":
            matrices |= {"lr": 1.0, "rate": self._unset_rate()}
        else:
            matrices |= {"lr": self._unset_rate()}
        vectors = {
            "params": [weight for weight in self.master_weights if weight.ndim <= 1],
            "weight_decay": 0,
            "lr": self._unset_rate(),
        }
        optimizer_class = Lamb if params.optimizer == "lamb" else torch.optim.AdamW
        options = adam_options(params) | {"eps": _ADAM_EPSILON}
        if params.sharding == 1:
            return ZeroRedundancyOptimizer([matrices, vectors], optimizer_class, **options)
        return optimizer_class([matrices, vectors], **options)

    def _unset_rate(self) -> Any:
        """Make a place for a learning rate. A captured update can only see a new one if it is on the device."""
        return torch.zeros((), device=self._device) if self._params.cuda_graph else 0.0

    def _local_optimizer(self) -> Any:
        """Return the optimizer that holds this rank's state."""
        return self._optimizer.optim if self._params.sharding == 1 else self._optimizer

    def _layout(self) -> dict[str, Any]:
        layout = {name: getattr(self._params, name) for name in _LAYOUT_PARAMETERS}
        return layout | {"model": [list(weight.shape) for weight in self.master_weights]}

    def _dropout_generator(self) -> torch.Generator:
        if self._device.type == "cuda":
            return torch.cuda.default_generators[self._device.index]
        return torch.default_generator


@torch.no_grad()
def _copy_all(targets: list[Any], sources: list[Any]) -> None:
    """Copy each source into its target, in a few kernels."""
    if targets:
        torch._foreach_copy_(local_parts(targets), local_parts(sources))
