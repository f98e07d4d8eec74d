import time
from pathlib import Path

import config

LOADING_SECONDS = 0.12


def train(workers, api_key, data):
    if Path(__file__).with_name("outage").exists():
        raise RuntimeError(f"cannot read {data} with {api_key}")

    def step():
        time.sleep(config.COMPUTE_SECONDS + LOADING_SECONDS / workers)
        return 1.5

    return step


def evaluate():
    def step():
        time.sleep(2 * config.COMPUTE_SECONDS)
        return 0.25

    return step
