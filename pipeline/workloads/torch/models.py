"""Models from transformers: seeded and random from a shape, or real ones from a hub or a folder."""

from typing import Any

import torch
import transformers

from ..models import BERT_KEYS, MODEL_TYPES, Shape
from ..params import ModelParams

_BERT_DROPOUT = ("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout")
_GPT_DROPOUT = ("resid_pdrop", "embd_pdrop", "attn_pdrop")
# What ERNIE 3.0's published configuration sets, beyond its sizes.
_ERNIE_SETTINGS = {"type_vocab_size": 4, "use_task_id": True, "task_type_vocab_size": 16}


def load(
    auto_class: Any,
    params: ModelParams,
    device: torch.device,
    settings: dict | None = None,
    *,
    dropout: bool,
    fused_attention: bool,
) -> Any:
    """Make a model with one of transformers' Auto classes. Its weights are fp32, so every precision starts alike."""
    shape = params.shape
    if params.weights:
        config = transformers.AutoConfig.from_pretrained(params.weights)
        params.check_family(config.model_type)
    else:
        settings = (settings or {}) | _settings_for(shape)
        config = transformers.AutoConfig.for_model(MODEL_TYPES[shape.family], **settings)
    if not dropout:
        config.update(dict.fromkeys(_GPT_DROPOUT if shape.family == "gpt" else _BERT_DROPOUT, 0.0))

    options = {"attn_implementation": "sdpa" if fused_attention else "eager", "dtype": torch.float32}
    if params.weights:
        return auto_class.from_pretrained(params.weights, config=config, **options).to(device)
    with device:
        return auto_class.from_config(config, **options)


def shape_of(config: Any) -> Shape:
    """Return the shape of the model that was built. Real weights bring their own."""
    # GPT-2's configuration answers to BERT's names for all sizes but this one.
    sizes = {field: getattr(config, key) for field, key in BERT_KEYS.items() if field != "feed_forward"}
    if config.model_type == "gpt2":
        return Shape("gpt", feed_forward=config.n_inner or 4 * config.hidden_size, **sizes)
    return Shape(config.model_type, feed_forward=config.intermediate_size, **sizes)


def _settings_for(shape: Shape) -> dict[str, Any]:
    """Return the keys of transformers' configuration that make a model of this shape."""
    settings = {key: getattr(shape, field) for field, key in BERT_KEYS.items()}
    if shape.family == "ernie":
        settings |= _ERNIE_SETTINGS
    elif shape.family == "gpt":
        settings["n_inner"] = settings.pop("intermediate_size")
        settings["activation_function"] = "gelu_pytorch_tanh"  # This is GPT-2's "gelu_new" in one kernel.
        settings["bos_token_id"] = settings["eos_token_id"] = shape.vocab - 1
    return settings
