"""Read pre-training data from a folder of HDF5 shards, in the layout of NVIDIA's BERT preprocessing.

The shards are read as one long list of sequences, in the order of their names, and round again at the end. The
preprocessing has already shuffled them. A step takes the next `batch_size` sequences, and each rank an equal run of
those. So the place in the data is one number, and a step is the same work on any number of ranks.

This needs h5py, so only a launch that has `data` imports it.
"""

import contextlib
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from .batches import IGNORED, Batch, Progress
from .params import Pretrain

_SUFFIXES = (".hdf5", ".h5")
# The shards are compressed in chunks of thousands of sequences. HDF5's usual cache cannot hold a row of those
# chunks, so it would unpack them again for every batch. This is the limit for each array of the one open shard.
_CHUNK_CACHE_BYTES = 64 * 2**20


class _Arrays(NamedTuple):
    """The arrays of a shard, or some rows of them, by their names in the file."""

    input_ids: Any  # [sequences, tokens]
    segment_ids: Any  # [sequences, tokens]
    input_mask: Any  # [sequences, tokens]
    next_sentence_labels: Any  # [sequences]
    masked_lm_positions: Any  # [sequences, predictions]. Unused predictions have the position 0.
    masked_lm_ids: Any  # [sequences, predictions]


class _Shard(NamedTuple):
    path: Path
    sequences: int
    predictions: int


class Shards:
    """One rank's view of the shards, as NumPy arrays. Every error names the shard at fault.

    The shapes of all shards are checked at once. Their values are checked as they are read.
    """

    def __init__(self, params: Pretrain, rank: int, vocab: int, token_types: int) -> None:
        self._params = params
        self._rank = rank
        self._limits = {
            "input_ids": vocab,
            "segment_ids": token_types,
            "input_mask": 2,
            "next_sentence_labels": 2,
            "masked_lm_positions": params.seq_len,
            "masked_lm_ids": vocab,
        }
        self._shards = [_inspect(path, params.seq_len) for path in _find_shards(Path(params.data))]
        self._sequences = sum(shard.sequences for shard in self._shards)
        if self._sequences < params.batch_size:
            raise ValueError(
                f"data: {params.data} holds {self._sequences} sequences, and one batch needs {params.batch_size}"
            )
        self.most_masked = min(max(shard.predictions for shard in self._shards), params.seq_len)
        self.steps_per_epoch = self._sequences / params.batch_size

    def batches(self, start: Progress) -> Iterator[Batch]:
        """Yield this rank's share of each step. A thread reads the next one while the step runs."""
        unread = self._read_batches(start.sequences % self._sequences)
        with ThreadPoolExecutor(max_workers=1) as reader:
            upcoming = reader.submit(next, unread)
            while True:
                batch = upcoming.result()
                upcoming = reader.submit(next, unread)
                yield batch

    def _read_batches(self, position: int) -> Iterator[Batch]:
        """Read batches from the sequence at `position` on.

        Every rank reads the whole step. It needs the step's count of masked tokens, and HDF5 unpacks whole chunks
        anyway. It also means that all ranks meet a bad shard in the same step, and none is left waiting.
        """
        pieces: list[Batch] = []
        missing = self._params.batch_size
        for shard in itertools.cycle(self._shards):
            if position >= shard.sequences:
                position -= shard.sequences
                continue
            with _opened(shard.path) as arrays:
                while position < shard.sequences:
                    end = min(position + missing, shard.sequences)
                    rows = _Arrays(*(array[position:end] for array in arrays))
                    self._check_values(rows, shard.path, position)
                    pieces.append(_as_batch(rows))
                    missing -= end - position
                    position = end
                    if missing == 0:
                        yield self._own_share(pieces)
                        pieces, missing = [], self._params.batch_size
            position = 0

    def _check_values(self, rows: _Arrays, path: Path, first_row: int) -> None:
        """Refuse values that the model has no place for. On a GPU they would end in an error that names nothing."""
        for name, values in rows._asdict().items():
            limit = self._limits[name]
            outside = np.argwhere((values < 0) | (values >= limit))
            if len(outside):
                place = tuple(outside[0])
                raise ValueError(
                    f"data: {path} has {values[place]} in {name} of sequence {first_row + place[0]},"
                    f" and the model takes 0 to {limit - 1}"
                )
        empty = np.flatnonzero(~rows.input_mask.any(axis=1))
        if len(empty):
            raise ValueError(f"data: {path} has nothing but padding in sequence {first_row + empty[0]}")

    def _own_share(self, pieces: list[Batch]) -> Batch:
        """Join the pieces of one step, and cut out this rank's sequences."""
        step = Batch(*(np.concatenate(arrays) for arrays in zip(*pieces, strict=True)))
        # With no masked token at all, the loss of those tokens is 0 whatever it is divided by.
        mean_masked = step.mean_masked.mean() or 1.0
        size = self._params.rank_batch_size
        own_rows = slice(self._rank * size, (self._rank + 1) * size)
        share = Batch(*(array[own_rows].astype("int64") for array in step))
        return share._replace(mean_masked=np.full(size, mean_masked, "float32"))


def _find_shards(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"data: {folder} is not a folder")
    # A name that starts with a dot is a copying tool's, such as the "._" files of macOS.
    paths = sorted(path for path in folder.iterdir() if path.suffix in _SUFFIXES and not path.name.startswith("."))
    if not paths:
        raise ValueError(f"data: {folder} holds no shard whose name ends in {' or '.join(_SUFFIXES)}")
    # NVIDIA's preprocessing writes its test shards beside those for training.
    return [path for path in paths if "training" in path.name] or paths


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_Arrays]:
    """Open a shard's arrays. Any error of HDF5's within the block is raised again with the file's name."""
    try:
        # Shared storage often cannot lock files, and nothing is written.
        with h5py.File(path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
            for name in _Arrays._fields:
                if not isinstance(file.get(name), h5py.Dataset) or file[name].dtype.kind not in "iub":
                    raise ValueError(f"data: {path} has no array of whole numbers named {name}")
            yield _Arrays(*(file[name] for name in _Arrays._fields))
    except OSError as error:
        raise ValueError(f"data: {path} cannot be read as HDF5: {error}") from None


def _inspect(path: Path, seq_len: int) -> _Shard:
    """Check that a shard's arrays fit each other and the case, without reading them."""
    with _opened(path) as arrays:
        shapes = _Arrays(*(array.shape or () for array in arrays))
    if len(shapes.input_ids) != 2 or len(shapes.masked_lm_positions) != 2:
        raise ValueError(f"data: {path} must have a row for each sequence in input_ids and masked_lm_positions")
    sequences, tokens = shapes.input_ids
    predictions = shapes.masked_lm_positions[1]
    if tokens != seq_len:
        raise ValueError(f"data: {path} has sequences of {tokens} tokens, and seq_len is {seq_len}")
    by_token, by_prediction = (sequences, tokens), (sequences, predictions)
    expected = _Arrays(by_token, by_token, by_token, (sequences,), by_prediction, by_prediction)
    for name, shape, needed in zip(_Arrays._fields, shapes, expected, strict=True):
        if shape != needed:
            raise ValueError(f"data: {path} has {name} of the shape {list(shape)}, and {list(needed)} is needed")
    return _Shard(path, sequences, predictions)


def _as_batch(rows: _Arrays) -> Batch:
    """Spread the masked tokens' labels over their sequences. `mean_masked` holds each sequence's own count as yet."""
    used = rows.masked_lm_positions > 0
    labels = np.full(rows.input_ids.shape, IGNORED, "int32")
    labels[np.nonzero(used)[0], rows.masked_lm_positions[used]] = rows.masked_lm_ids[used]
    return Batch(
        ids=rows.input_ids,
        token_types=rows.segment_ids,
        attention_mask=rows.input_mask,
        next_sentence=rows.next_sentence_labels,
        masked_labels=labels,
        mean_masked=(labels != IGNORED).sum(axis=1),
    )
