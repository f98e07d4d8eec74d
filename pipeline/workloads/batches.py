"""The form of BERT's pre-training data. Each framework fills it with its own tensors."""

from typing import Any, NamedTuple

FIRST_WORD, MASK = 2, 1  # of the synthetic vocabulary, where 0 is padding
IGNORED = -100  # the label of a token that is not masked


class Batch(NamedTuple):
    ids: Any
    token_types: Any
    attention_mask: Any
    next_sentence: Any
    masked_labels: Any
