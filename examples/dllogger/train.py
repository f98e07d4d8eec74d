"""Trains a linear model, and logs as NVIDIA's DLLogger does with its JSONStreamBackend."""

import argparse
import json
import time
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--json-summary", type=Path, required=True)
options = parser.parse_args()
lines = []


def log(step, **data):
    lines.append(f"DLLL {json.dumps({'timestamp': str(time.time()), 'type': 'LOG', 'step': step, 'data': data})}\n")


random = np.random.default_rng(0)
truth, weights = random.normal(size=256), np.zeros(256)
log("PARAMETER", batch_size=options.batch_size)
started = time.perf_counter()
for step in range(options.steps):
    batch = random.normal(size=(options.batch_size, 256))
    errors = batch @ (weights - truth)
    weights -= 0.01 * batch.T @ errors / options.batch_size
    log([0, step], step_loss=float(np.mean(errors**2)))
speed = options.steps * options.batch_size / (time.perf_counter() - started)
log([], training_sequences_per_second=speed, final_loss=float(np.mean(errors**2)))
options.json_summary.write_text("".join(lines))
