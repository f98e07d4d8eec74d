"""The shapes of the models, so that they can be built with no model hub and their operations counted."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

INITIAL_WEIGHT_STD = 0.02  # Of random weights, as in BERT and GPT-2.

Family = Literal["ernie", "bert", "gpt"]

# Each family's `model_type` in the configuration files of transformers.
MODEL_TYPES: dict[Family, str] = {"ernie": "ernie", "bert": "bert", "gpt": "gpt2"}


@dataclass(frozen=True)
class Shape:
    family: Family
    layers: int
    hidden: int
    heads: int
    feed_forward: int
    vocab: int
    positions: int  # The most tokens in a sequence.

    def tiny(self) -> Self:
        """Return a model of the same family that is small enough for a CPU."""
        return replace(self, layers=2, hidden=64, heads=4, feed_forward=256, vocab=1024)

    def check_length(self, parameter: str, tokens: int) -> None:
        """Refuse a sequence that is too long for the model, naming the parameter that made it so."""
        if tokens > self.positions:
            raise ValueError(f"{parameter}: {tokens} tokens are more than the model's {self.positions}")

    def forward_flops(self, tokens: float, attended: float) -> float:
        """Count the operations of the layers alone, for `tokens` that each attend to `attended` others."""
        # A layer has four square projections for attention and two feed-forward matrices.
        weights = 4 * self.hidden**2 + 2 * self.hidden * self.feed_forward
        # Each weight costs a multiplication and an addition. So do the scores, and so does mixing the values.
        per_token_and_layer = 2 * weights + 4 * self.hidden * attended
        return tokens * self.layers * per_token_and_layer


def round_up(size: int, multiple: int) -> int:
    return size + (-size % multiple)


MODELS = {
    "ernie-3.0-nano-zh": Shape("ernie", 4, 312, 12, 1248, 40000, 2048),
    "bert-base-uncased": Shape("bert", 12, 768, 12, 3072, 30522, 512),
    "bert-large-uncased": Shape("bert", 24, 1024, 16, 4096, 30522, 512),
    "gpt2-en": Shape("gpt", 12, 768, 12, 3072, 50257, 1024),
    "gpt2-medium-en": Shape("gpt", 24, 1024, 16, 4096, 50257, 1024),
    "gpt2-large-en": Shape("gpt", 36, 1280, 20, 5120, 50257, 1024),
    "gpt2-xl-en": Shape("gpt", 48, 1600, 25, 6400, 50257, 1024),
    "gpt-cpm-small-cn-distill": Shape("gpt", 12, 768, 12, 3072, 30000, 1024),
    "gpt-cpm-large-cn": Shape("gpt", 32, 2560, 32, 10240, 30000, 1024),
}

# The fields of Shape, and their keys in a BERT configuration file.
BERT_KEYS = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "vocab": "vocab_size",
    "positions": "max_position_embeddings",
}


def read_bert_config(path: str) -> dict:
    """Read a BERT configuration file, and check that it gives every size."""
    try:
        config = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"config: {path} cannot be read as JSON: {error}") from None
    for key in BERT_KEYS.values():
        size = config.get(key) if isinstance(config, dict) else None
        if type(size) is not int or size < 1:
            raise ValueError(f"config: {path} must give {key} as a whole number above 0")
    return config
