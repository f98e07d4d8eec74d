"""Answers queries with a small network, and prints how fast."""

import argparse
import time

import numpy as np

QUERIES = 2048

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=1)
batch_size = parser.parse_args().batch_size

random = np.random.default_rng(0)
layers = random.normal(scale=0.1, size=(4, 128, 128))
batches = random.normal(size=(QUERIES // batch_size, batch_size, 128))
print(f"running {len(batches)} batches")
started = time.perf_counter()
for hidden in batches:
    for layer in layers:
        hidden = np.maximum(hidden @ layer, 0)
took = time.perf_counter() - started
print(f"Latency: {1000 * took / len(batches):.5f} ms, QPS: {QUERIES / took:.1f}")
