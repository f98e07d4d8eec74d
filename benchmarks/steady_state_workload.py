"""The workload of steady_state.py. As a script, it prints its mean step in a plain loop: SECONDS PARAMS_AS_JSON."""

import json
import sys
import time

import torch

WARMUP_SHARE = 0.2  # of a plain loop's seconds


class SlowDataset(torch.utils.data.Dataset):
    def __init__(self, load_seconds):
        self.load_seconds = load_seconds

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(self.load_seconds)
        return torch.zeros(8)


def make(workers, load_seconds, step_seconds):
    batches = iter(torch.utils.data.DataLoader(SlowDataset(load_seconds), num_workers=workers))

    def step():
        batch = next(batches)
        time.sleep(step_seconds)
        return batch.sum()

    return step


def mean_step(step, seconds):
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        step()
        steps += 1
    return (time.perf_counter() - started) / steps


if __name__ == "__main__":
    loop_seconds, loop_step = float(sys.argv[1]), make(**json.loads(sys.argv[2]))
    mean_step(loop_step, WARMUP_SHARE * loop_seconds)
    print(mean_step(loop_step, loop_seconds))
