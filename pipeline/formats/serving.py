"""What the results of serving benchmarks share. SGLang's grew out of vLLM's, and both print the same console block."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.formats.identity import APPROXIMATELY
from pipeline.formats.model import Row

Run = Mapping[str, Any]  # one result, under the keys of the tools' JSON

_LATENCY = re.compile(r"(mean|median|p[\d.]+)_(?P<what>ttft|tpot|itl|e2el|e2e_latency)_ms")


def metrics(run: Run, rates: Mapping[str, str]) -> Iterator[Row]:
    """List the throughputs among `rates`, which gives their units, and then the latencies."""
    for key, unit in rates.items():
        if run.get(key) is not None:
            yield Row(key, run[key], unit)
    for key, value in run.items():
        if latency := _LATENCY.fullmatch(key):
            # With one output token there is no time between tokens, and the tools write a zero.
            is_absent = value == 0 and latency["what"] in ("tpot", "itl")
            if not is_absent:
                yield Row(key.removesuffix("_ms"), value, "ms")


def bounded_load(run: Run) -> dict[str, str]:
    """Give the request rate and the concurrency, where they are bounded. Unbounded is the tools' default."""
    bounds = {key: float(run.get(key) or math.inf) for key in ("request_rate", "max_concurrency")}
    return {key: f"{bound:g}" for key, bound in bounds.items() if bound != math.inf}


def case_name(run: Run) -> str:
    """Name a run after its model and its load. It is empty if neither is known."""
    model = str(run.get("model_id") or "").rstrip("/").rpartition("/")[2]
    load = ",".join(f"{key}={bound}" for key, bound in bounded_load(run).items())
    return f"{model or 'vllm'}[{load}]" if load else model


def lengths(run: Run) -> dict[str, str]:
    """Give the lengths of prompts and answers: those asked for if they were recorded, else the means of the totals."""
    is_random = str(run.get("dataset_name", "")).startswith("random")
    found = {}
    for side in ("input", "output"):
        asked = run.get(f"{side}_len") or (run.get(f"random_{side}_len") if is_random else None)
        total = run.get(f"total_{side}_tokens")
        if asked:
            found[f"{side}_len"] = str(asked).removesuffix(".0")
        elif total and run.get("completed"):
            found[f"{side}_len"] = mean_length(total, run["completed"])
    return found


def mean_length(tokens: float, requests: float) -> str:
    """Write a mean length as a setting. One that is not a whole number is marked as approximate."""
    mean = float(tokens) / float(requests)
    return str(int(mean)) if mean.is_integer() else f"{APPROXIMATELY}{mean:.0f}"


def fault(run: Run) -> str:
    """Say why a run is no measurement. A server that drops requests, or gives no answer, serves the rest sooner."""
    sent = float(run.get("num_prompts") or 0)
    completed = float(run.get("completed", sent))
    errors = sum(map(bool, run.get("errors") or []))
    failed = max(float(run.get("failed") or 0), sent - completed, errors)
    if failed > 0:
        return f"{failed:g} of its requests failed"

    answers = run.get("output_lens")
    if isinstance(answers, list) and 0 in answers:
        return f"{answers.count(0)} of {len(answers)} requests gave no tokens"
    tokens = run.get("total_output_tokens")
    if tokens is not None and float(tokens) < completed:
        return f"{completed:g} requests gave only {float(tokens):g} tokens"
    return ""
