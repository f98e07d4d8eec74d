"""The batches of pre-training: synthetic ones through torch's data loader, or those of the user's shards."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset

from ....worker.contract import Context
from ...batches import FIRST_WORD, IGNORED, MASK_TOKEN, SHORT_SHARE, SYNTHETIC_EPOCH_STEPS, Batch, Dataset, Progress
from .. import Pretrain


def open_dataset(params: Pretrain, config: Any, context: Context) -> Dataset:
    if not params.data:
        return Synthetic(params, config.vocab_size, context)
    from ...shards import Shards

    return Shards(params, context.rank, config.vocab_size, config.type_vocab_size)


class Synthetic:
    """This rank's share of one epoch of seeded random batches, which repeats."""

    def __init__(self, params: Pretrain, vocab: int, context: Context) -> None:
        own_shares = (tensor.chunk(context.ranks, dim=1)[context.rank] for tensor in synthetic_epoch(params, vocab))
        self._epoch = TensorDataset(*own_shares)
        self._pin_memory = context.gpus > 0
        self.most_masked = params.masked_tokens
        self.steps_per_epoch: float = SYNTHETIC_EPOCH_STEPS

    def batches(self, start: Progress) -> Iterator[Batch]:
        loader = DataLoader(
            self._epoch,
            batch_size=None,
            sampler=(step % SYNTHETIC_EPOCH_STEPS for step in itertools.count(start.steps)),
            pin_memory=self._pin_memory,
            generator=torch.Generator(),  # Without its own, it would draw from the restored one that drives dropout.
        )
        return itertools.starmap(Batch, loader)


def synthetic_epoch(params: Pretrain, vocab: int) -> Batch:
    """Make an epoch of batches for all ranks. Each tensor has the steps as its first dimension."""
    random = torch.Generator().manual_seed(params.seed)
    by_sequence = (SYNTHETIC_EPOCH_STEPS, params.batch_size)
    positions = torch.arange(params.seq_len)

    short_lengths = torch.randint(params.masked_tokens, params.seq_len + 1, (*by_sequence, 1), generator=random)
    is_short = torch.rand(short_lengths.shape, generator=random) < SHORT_SHARE
    lengths = torch.where(is_short, short_lengths, params.seq_len)
    is_word = positions < lengths
    words = torch.randint(FIRST_WORD, vocab, is_word.shape, generator=random) * is_word
    # Each token draws a random number, a word's is raised above any of the padding, and the highest few are masked.
    draws = torch.rand(words.shape, generator=random) + is_word
    is_masked = torch.zeros_like(is_word).scatter_(-1, draws.topk(params.masked_tokens).indices, True)
    in_second_sentence = (positions >= lengths // 2) & is_word
    return Batch(
        ids=words.masked_fill(is_masked, MASK_TOKEN),
        token_types=in_second_sentence.long(),
        attention_mask=is_word,
        next_sentence=torch.randint(2, by_sequence, generator=random),
        masked_labels=words.masked_fill(~is_masked, IGNORED),
        mean_masked=torch.full(by_sequence, float(params.masked_tokens)),
    )


def device_buffers(params: Pretrain, device: torch.device) -> Batch:
    """Make room for a rank's share of a batch. Each step refills it in place, as a captured update needs."""
    by_token, by_sequence = (params.rank_batch_size, params.seq_len), (params.rank_batch_size,)
    return Batch(
        ids=torch.zeros(by_token, dtype=torch.long, device=device),
        token_types=torch.zeros(by_token, dtype=torch.long, device=device),
        attention_mask=torch.ones(by_token, dtype=torch.bool, device=device),
        next_sentence=torch.zeros(by_sequence, dtype=torch.long, device=device),
        masked_labels=torch.zeros(by_token, dtype=torch.long, device=device),
        mean_masked=torch.ones(by_sequence, device=device),
    )
