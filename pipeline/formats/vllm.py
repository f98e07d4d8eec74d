"""`vllm bench latency`, `throughput` and `serve`: one JSON object, or one a line where results were appended."""

import re
from collections.abc import Iterator
from typing import Any

from pipeline.formats.model import Hints, Row, Source

_RATES = {
    "output_throughput": "tokens/s",
    "total_token_throughput": "tokens/s",
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
    "tokens_per_second": "tokens/s",
    "requests_per_second": "requests/s",
}
_LATENCY = re.compile(r"(mean|median|p[\d.]+)_(ttft|tpot|itl|e2el)_ms")


def recognises(source: Source) -> bool:
    return any(map(source.holds, ("avg_latency", "mean_ttft_ms", "median_ttft_ms", *_RATES)))


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for run in source.documents:
        date = re.sub(r"^(\d{8})-(\d{6})$", r"\1T\2", str(run.get("date") or ""))
        for row in _metrics(run):
            yield row._replace(case=_case(run), time=date, fault=_fault(run))


def _metrics(run: dict[str, Any]) -> Iterator[Row]:
    yield from (Row(key, run[key], unit) for key, unit in _RATES.items() if run.get(key) is not None)
    if "avg_latency" in run:
        yield Row("avg_latency", run["avg_latency"], "s")
        yield from (Row(f"p{rank}_latency", value, "s") for rank, value in run.get("percentiles", {}).items())
    for key, value in run.items():
        # With one output token there is no time between tokens, and vLLM writes a zero.
        if (latency := _LATENCY.fullmatch(key)) and (value != 0 or latency[2] in ("ttft", "e2el")):
            yield Row(key.removesuffix("_ms"), value, "ms")


def _case(run: dict[str, Any]) -> str:
    """The model and the load, as another load is another case. An unbounded one is the default."""
    model = str(run.get("model_id") or "").rstrip("/").rpartition("/")[2]
    bounds = {key: float(run.get(key) or "inf") for key in ("request_rate", "max_concurrency")}
    load = ",".join(f"{key}={bound:g}" for key, bound in bounds.items() if bound != float("inf"))
    return f"{model or 'vllm'}[{load}]" if load else model


def _fault(run: dict[str, Any]) -> str:
    """A server that drops requests answers the rest sooner."""
    sent = float(run.get("num_prompts", 0))
    failed = (
        float(run.get("failed", 0)) or sent - float(run.get("completed", sent)) or sum(map(bool, run.get("errors", [])))
    )
    return f"{failed:g} of its requests failed" if failed > 0 else ""
