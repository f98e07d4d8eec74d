"""SGLang's `bench_serving`, which appends one JSON line for each run. It records no date."""

from collections.abc import Iterator
from typing import Any

from pipeline.formats import serving
from pipeline.formats.model import Hints, Row
from pipeline.formats.source import Source

RATES = {
    "output_throughput": "tokens/s",
    "input_throughput": "tokens/s",
    "total_throughput": "tokens/s",
    "request_throughput": "requests/s",
}
_CLIENT_SETTINGS = ("tag", "backend", "model", "model_id", "dataset_name", "sharegpt_output_len")
# The server's other arguments are context, since their defaults change from one version to the next.
_SERVER_SETTINGS = ("model_path", "tp_size", "dp_size", "quantization", "speculative_algorithm")


def recognises(source: Source) -> bool:
    return any(map(source.holds, ("mean_e2e_latency_ms", "median_e2e_latency_ms", "total_output_tokens_retokenized")))


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for run in source.records:
        server = run.get("server_info") or {}
        settings = _settings(run) | {key: server.get(key) for key in _SERVER_SETTINGS}
        context = {key: value for key, value in server.items() if _is_argument(key, value)}
        fault, former_case = serving.fault(run), serving.case_name(run)
        for row in serving.metrics(run, RATES):
            yield row._replace(fault=fault, former_case=former_case, settings=settings, context=context)


def _settings(run: serving.Run) -> dict[str, Any]:
    settings = {key: run.get(key) for key in _CLIENT_SETTINGS} | serving.bounded_load(run) | serving.lengths(run)
    if str(run.get("dataset_name")).startswith("random"):
        settings["random_range_ratio"] = run.get("random_range_ratio")
    return settings | {"requests": run.get("completed")}  # the number that was sent is not recorded


def _is_argument(key: str, value: Any) -> bool:
    """Beside its arguments, the server reports its state, such as how many tokens fitted in memory."""
    is_state = key.startswith(("last_", "avg_")) or key in ("max_total_num_tokens", "max_req_input_len", "status")
    return isinstance(value, str | int | float) and not is_state
