"""The workloads of the measuring benchmarks, and the two peers that time them.

As a program it is one peer's process: `measuring_workloads.py fixed|timer WORKLOAD` prints its samples.
"""

import importlib
import json
import sys
import time


def planted(step, slower):
    """`step`, with the host kept busy for a further share of its time."""

    def slowed():
        started = time.perf_counter()
        output = step()
        until = started + (time.perf_counter() - started) * (1 + slower)
        while time.perf_counter() < until:
            pass
        return output

    return slowed


def python_work(slower=0.0):
    """A few milliseconds of what a framework does on the host: calls, allocations and look-ups."""
    words = [str(number) for number in range(10_000)]
    return planted(lambda: len(sorted({word: [word] for word in words}, key=hash)), slower)


def empty():
    return lambda: None


def empty_on_gpu():
    """With CUDA started, each step is timed by a device event."""
    import torch

    torch.zeros(1, device="cuda")
    return empty()


def bert(slower=0.0):
    """Eager BERT-base training at batch 1, on a GPU."""
    import torch
    from transformers import BertConfig, BertForSequenceClassification

    with torch.device("cuda"):
        model = BertForSequenceClassification(BertConfig()).train()
        ids, labels = torch.randint(1000, (1, 128)), torch.randint(2, (1,))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        loss = model(input_ids=ids, labels=labels).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return planted(step, slower)


def fixed(step):
    """10 steps of warm-up and 100 timed ones."""
    torch = sys.modules.get("torch")
    samples = []
    for _ in range(110):
        started = time.perf_counter()
        step()
        if torch:
            torch.cuda.synchronize()
        samples.append(time.perf_counter() - started)
    return samples[10:]


def timer(step):
    # nightbench would see a plain import, and import it ahead for every workload here. On a GPU it starts CUDA.
    benchmark = importlib.import_module("torch.utils.benchmark")
    return benchmark.Timer("step()", globals={"step": step}).blocked_autorange(min_run_time=1).times


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](globals()[sys.argv[2]]())))
