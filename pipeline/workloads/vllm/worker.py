"""Code that runs inside vLLM's workers: a loader of seeded weights, and a way to ask for their peak memory.

With one GPU the worker is the launch's own process. With several, vLLM starts a process for each.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import torch
from transformers import GPT2Model
from vllm.model_executor.model_loader import BaseModelLoader, register_model_loader

from ...worker import frameworks
from ..models import INITIAL_WEIGHT_STD
from ..torch.runtime import reset_peak_memory

SEEDED_LOAD_FORMAT = "seeded"


class WorkerExtension:
    """vLLM adds these methods to each worker. To do so it imports this module there, which registers the loader."""

    def measure_peak_memory(self, gpus: int) -> float | None:
        return frameworks.peak_memory(gpus)


@register_model_loader(SEEDED_LOAD_FORMAT)
class SeededLoader(BaseModelLoader):
    """Loads seeded GPT-2 weights. vLLM's own dummy weights are so small that every token is equally likely.

    It hands vLLM whole tensors, as a checkpoint would, so a model is the same however it is split.
    """

    def download_model(self, model_config: Any) -> None:
        """Do nothing, as there are no files."""

    def load_weights(self, model: Any, model_config: Any) -> None:
        device = next(model.parameters()).device
        model.load_weights(_seeded_weights(model_config.hf_config, model_config.seed, device))
        reset_peak_memory(device)


def _seeded_weights(config: Any, seed: int, device: torch.device) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each weight by its name in a checkpoint. Biases are 0, the norms' gains are 1, and matrices are random."""
    with torch.device("meta"):
        outline = GPT2Model(config)
    for name, weight in outline.named_parameters():
        if weight.ndim == 1:
            value = torch.full(weight.shape, 1.0 if name.endswith("weight") else 0.0)
        else:
            random = torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {name}".encode()))
            value = INITIAL_WEIGHT_STD * torch.randn(weight.shape, generator=random, device=device)
        yield f"transformer.{name}", value
