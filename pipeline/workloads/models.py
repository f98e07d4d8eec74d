"""The shapes of the models, so that they can be built with no model hub and their operations counted."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Shape:
    family: str  # "ernie", "bert" or "gpt"
    layers: int
    hidden: int
    heads: int
    feed_forward: int
    vocab: int
    positions: int

    def tiny(self) -> Self:
        return replace(self, layers=2, hidden=64, heads=4, feed_forward=256, vocab=1024)

    def forward_flops(self, tokens: float, attended: float) -> float:
        """Of the layers alone, for `tokens` that each look at `attended` others."""
        weights = 4 * self.hidden**2 + 2 * self.hidden * self.feed_forward
        return tokens * self.layers * (2 * weights + 4 * self.hidden * attended)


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

# Shape's fields, as a BERT configuration file spells them.
BERT_KEYS = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "vocab": "vocab_size",
    "positions": "max_position_embeddings",
}


def read_bert_config(path: str) -> dict:
    """A BERT configuration file, with its sizes checked."""
    try:
        config = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"config: {path} cannot be read as JSON: {error}") from None
    for key in BERT_KEYS.values():
        if not isinstance(config, dict) or type(config.get(key)) is not int or config[key] < 1:
            raise ValueError(f"config: {path} must give {key} as a whole number above 0")
    return config
