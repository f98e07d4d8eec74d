"""Seeded GPT-2 weights for vLLM. Its own dummy ones are so small that every token is equally likely."""

import zlib
from collections.abc import Iterator
from typing import Any

import torch
from transformers import GPT2Model
from vllm.model_executor.model_loader import BaseModelLoader, register_model_loader


@register_model_loader("seeded")
class Loader(BaseModelLoader):
    """Hands vLLM whole tensors, as a checkpoint would, so that a split model is the same model."""

    def download_model(self, model_config: Any) -> None:
        pass

    def load_weights(self, model: Any, model_config: Any) -> None:
        model.load_weights(weights(model_config.hf_config, model_config.seed, next(model.parameters()).device))


class Extension:
    """Adds nothing to a worker. Naming it makes each of vLLM's processes import this module."""


ARGUMENTS = {"load_format": "seeded", "worker_extension_cls": f"{__name__}.{Extension.__name__}"}


def weights(config: Any, seed: int, device: torch.device) -> Iterator[tuple[str, torch.Tensor]]:
    with torch.device("meta"):
        outline = GPT2Model(config)
    for name, weight in outline.named_parameters():
        if weight.ndim == 1:
            yield f"transformer.{name}", torch.full(weight.shape, float(name.endswith("weight")))
        else:
            random = torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {name}".encode()))
            yield f"transformer.{name}", 0.02 * torch.randn(weight.shape, generator=random, device=device)
