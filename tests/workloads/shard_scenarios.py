"""Runs in an environment that has h5py, under `stubbed`. Each public function is a scenario that a test can call."""

import itertools
from pathlib import Path

import h5py
import numpy as np

from pipeline.workloads.batches import Progress
from pipeline.workloads.catalog import BUILTINS
from pipeline.workloads.shards import Shards

TOKENS, PREDICTIONS, VOCAB = 32, 6, 1024  # These fit the tiny BERT.


def write(context, path, first, count, tokens=TOKENS, changes=None):
    """Write a shard with the types and the compression of NVIDIA's preprocessing.

    Sequence number n has n as its first token. It has n % 6 + 1 masked tokens from position 1 on, labelled 100 + n.
    `changes` gives arrays to replace, or None for one to leave out.
    """
    numbers = np.arange(first, first + count)[:, None]
    ids = np.random.default_rng(first).integers(VOCAB, size=(count, tokens))
    ids[:, :1] = numbers
    is_word = np.arange(tokens) < tokens - numbers % 5
    used = np.arange(PREDICTIONS) <= numbers % PREDICTIONS
    arrays = {
        "input_ids": (ids * is_word).astype("i4"),
        "input_mask": is_word.astype("i1"),
        "segment_ids": ((np.arange(tokens) >= tokens // 2) & is_word).astype("i1"),
        "masked_lm_positions": (np.arange(1, PREDICTIONS + 1) * used).astype("i4"),
        "masked_lm_ids": ((100 + numbers) * used).astype("i4"),
        "next_sentence_labels": (numbers[:, 0] % 2).astype("i1"),
    }
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, array in (arrays | (changes or {})).items():
            if array is not None:
                file.create_dataset(name, data=array, compression="gzip")


def damage(context, path):
    """Overwrite the first compressed chunk of the token ids, and leave the file's structure whole."""
    with h5py.File(path) as file:
        chunk = file["input_ids"].id.get_chunk_info(0)
    with Path(path).open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))


def read(context, folder, steps, rank=0, sequences_read=0, **params):
    """Return a rank's batches, as lists."""
    resolved = BUILTINS["torch.pretrain"].resolve({"size": "tiny", "data": folder} | params)
    batches = Shards(resolved, rank, VOCAB, token_types=2).batches(Progress(sequences=sequences_read))
    return [
        {name: array.tolist() for name, array in batch._asdict().items()} for batch in itertools.islice(batches, steps)
    ]
