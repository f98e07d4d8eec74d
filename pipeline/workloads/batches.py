"""The form of BERT's pre-training data, whether it is synthetic or read from shards."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

IGNORED = -100  # The label of a token that is not masked. Both frameworks' losses skip it.

# The synthetic vocabulary, in which 0 is padding.
MASK_TOKEN = 1
FIRST_WORD = 2
SHORT_SHARE = 0.1  # Of synthetic sequences. It is `short_seq_prob` in BERT's own preprocessing.
SYNTHETIC_EPOCH_STEPS = 64  # After this many steps the synthetic batches repeat.


class Batch(NamedTuple):
    """Each framework fills this with its own tensors. They have the shape [sequences, tokens] unless noted."""

    ids: Any
    token_types: Any
    attention_mask: Any
    next_sentence: Any  # [sequences]
    masked_labels: Any  # The true token where one is masked, and IGNORED elsewhere.
    # [sequences]. Each entry is the mean number of masked tokens in a sequence of the whole step, over all ranks.
    # Dividing by it gives every masked token the same weight, however the step is split into ranks and passes.
    mean_masked: Any


class Progress(NamedTuple):
    """How far training has come in its phase."""

    steps: int = 0
    sequences: int = 0  # Read by all ranks together. It is kept apart, as a resumed run may have another batch size.


class Dataset(Protocol):
    """One rank's view of the training data."""

    most_masked: int  # No sequence has more masked tokens than this.
    steps_per_epoch: float

    def batches(self, start: Progress) -> Iterator[Batch]:
        """Yield this rank's share of each step that follows `start`, without end."""


class TimedLoader:
    """Hands out batches, and records how long each was waited for."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches
        self._waits: list[float] = []

    def next_batch(self) -> Batch:
        started = time.perf_counter()
        batch = next(self._batches)
        self._waits.append(time.perf_counter() - started)
        return batch

    def mean_wait(self, steps: int) -> float:
        """Return the mean wait of the last `steps` batches, in seconds. A median would hide the stalls."""
        return sum(self._waits[-steps:]) / steps
