"""The batches of pre-training: synthetic ones through Paddle's data loader, or those of the user's shards."""

import itertools
from collections.abc import Iterator

import numpy as np
import paddle

from ...batches import FIRST_WORD, IGNORED, MASK_TOKEN, SHORT_SHARE, SYNTHETIC_EPOCH_STEPS, Batch, Dataset, Progress
from .. import Pretrain
from ..models import ModelSource


def open_dataset(params: Pretrain, source: ModelSource, rank: int) -> Dataset:
    if not params.data:
        return Synthetic(params, source.vocab, rank)
    from ...shards import Shards

    return Shards(params, rank, source.config.vocab_size, source.config.type_vocab_size)


def as_tensors(batch: Batch) -> Batch:
    """Copy a batch of NumPy arrays to the device. One that came through Paddle's loader is there already."""
    if isinstance(batch.ids, np.ndarray):
        return Batch(*map(paddle.to_tensor, batch))
    return batch


class Synthetic:
    """Seeded random batches. Each step's follows from its number alone."""

    def __init__(self, params: Pretrain, vocab: int, rank: int) -> None:
        self._params = params
        self._vocab = vocab
        self._own_rows = slice(rank * params.rank_batch_size, (rank + 1) * params.rank_batch_size)
        self.most_masked = params.masked_tokens
        self.steps_per_epoch: float = SYNTHETIC_EPOCH_STEPS

    def batches(self, start: Progress) -> Iterator[Batch]:
        shares = (self._own_share(step) for step in itertools.count(start.steps))
        loader = iter(paddle.io.DataLoader(_Stream(shares), batch_size=None))
        return itertools.starmap(Batch, loader)

    def _own_share(self, step: int) -> tuple[np.ndarray, ...]:
        return tuple(array[self._own_rows] for array in self.global_batch(step % SYNTHETIC_EPOCH_STEPS))

    def global_batch(self, index: int) -> Batch:
        """Make one batch of the epoch, for all ranks."""
        params = self._params
        random = np.random.default_rng([params.seed, index])
        size = (params.batch_size, params.seq_len)
        positions = np.arange(params.seq_len)

        short_lengths = random.integers(params.masked_tokens, params.seq_len + 1, (params.batch_size, 1))
        lengths = np.where(random.random(short_lengths.shape) < SHORT_SHARE, short_lengths, params.seq_len)
        is_word = positions < lengths
        words = random.integers(FIRST_WORD, self._vocab, size) * is_word
        # The tokens of a sequence are put in a random order, with the padding last, and the first few are masked.
        place_in_order = (random.random(size) - is_word).argsort().argsort()
        is_masked = place_in_order < params.masked_tokens
        in_second_sentence = (positions >= lengths // 2) & is_word
        return Batch(
            ids=np.where(is_masked, MASK_TOKEN, words),
            token_types=in_second_sentence.astype("int64"),
            attention_mask=is_word.astype("int64"),
            next_sentence=random.integers(2, size=params.batch_size),
            masked_labels=np.where(is_masked, words, IGNORED),
            mean_masked=np.full(params.batch_size, params.masked_tokens, "float32"),
        )


class _Stream(paddle.io.IterableDataset):
    """An iterator as the kind of data set that Paddle's loader takes."""

    def __init__(self, items: Iterator) -> None:
        self._items = items

    def __iter__(self) -> Iterator:
        return self._items
