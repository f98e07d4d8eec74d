"""Models from transformers: seeded and random from a shape, or real ones from a hub or a folder."""

from typing import Any

import torch
import transformers

from ..models import BERT_KEYS, Shape
from ..params import ModelParams

_TYPES = {"ernie": "ernie", "bert": "bert", "gpt": "gpt2"}
_BERT_DROPOUT = ("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout")
_GPT_DROPOUT = ("resid_pdrop", "embd_pdrop", "attn_pdrop")


def load(
    task: Any, params: ModelParams, device: torch.device, settings: dict | None = None, *, dropout: bool, fused: bool
) -> Any:
    """`task` is one of transformers' Auto classes. The weights are fp32, so that every precision starts alike."""
    shape = params.shape
    if params.weights:
        config = transformers.AutoConfig.from_pretrained(params.weights)
        if config.model_type != _TYPES[shape.family]:
            raise ValueError(
                f"weights: {params.weights} holds a {config.model_type} model, which {params.model} is not"
            )
    else:
        config = transformers.AutoConfig.for_model(_TYPES[shape.family], **(settings or {}) | _sizes(shape))
    if not dropout:
        config.update(dict.fromkeys(_GPT_DROPOUT if shape.family == "gpt" else _BERT_DROPOUT, 0.0))
    options = {"attn_implementation": "sdpa" if fused else "eager", "dtype": torch.float32}
    if params.weights:
        return task.from_pretrained(params.weights, config=config, **options).to(device)
    with device:
        return task.from_config(config, **options)


def shape_of(config: Any) -> Shape:
    """Of the model that was built, as real weights bring their own."""
    feed_forward = getattr(config, "intermediate_size", None) or config.n_inner or 4 * config.hidden_size
    sizes = {field: getattr(config, key, feed_forward) for field, key in BERT_KEYS.items()}
    return Shape("gpt" if config.model_type == "gpt2" else config.model_type, **sizes)


def check_length(config: Any, name: str, tokens: int) -> None:
    if tokens > config.max_position_embeddings:
        raise ValueError(f"{name}: {tokens} tokens are more than the model's {config.max_position_embeddings}")


def _sizes(shape: Shape) -> dict[str, Any]:
    sizes = {key: getattr(shape, field) for field, key in BERT_KEYS.items()}
    if shape.family == "gpt":
        last = shape.vocab - 1
        sizes["n_inner"] = sizes.pop("intermediate_size")
        # The same function as GPT-2's "gelu_new", in one kernel.
        return sizes | {"activation_function": "gelu_pytorch_tanh", "bos_token_id": last, "eos_token_id": last}
    return sizes | (
        {"type_vocab_size": 4, "use_task_id": True, "task_type_vocab_size": 16} if shape.family == "ernie" else {}
    )
