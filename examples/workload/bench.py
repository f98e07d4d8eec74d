"""A workload is a function that builds something and returns the step to time. It imports nothing of nightbench."""

import numpy as np


def attention(batch_size, seq_len, chunk):
    queries, keys, values = np.random.default_rng(0).normal(size=(3, batch_size, seq_len, 64))

    def attend(rows):
        weights = np.exp(rows @ keys.transpose(0, 2, 1) / 8)
        return weights / weights.sum(axis=-1, keepdims=True) @ values

    def step():
        chunks = [attend(queries[:, start : start + chunk]) for start in range(0, seq_len, chunk)]
        return float(np.abs(np.concatenate(chunks, axis=1)).mean())  # lets nightbench check the numbers

    return step
