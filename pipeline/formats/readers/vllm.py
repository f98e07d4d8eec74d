"""`vllm bench latency`, `throughput` and `serve`: one JSON object, or one a line where results were appended."""

import re
from collections.abc import Iterator
from typing import Any

from pipeline.formats import cells, serving
from pipeline.formats.model import Hints, Row
from pipeline.formats.source import Source

RATES = {
    "output_throughput": "tokens/s",
    "total_token_throughput": "tokens/s",
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
    "tokens_per_second": "tokens/s",
    "requests_per_second": "requests/s",
}
# What a run reports about its outcome. Any other key is a setting, as `--metadata` may add any.
_OUTCOME = re.compile(
    r"duration|completed|failed|elapsed_time|concurrency|max_concurrent_requests|rtfx|accept_length|run_number"
    r"|(total|spec_decode|diffusion|probe)_.*|.*(throughput|goodput|latency).*|.*_(ms|per_s|per_second)"
)
_CHOSEN_DECIMALS = 3  # a number with more was measured, as nobody types one
# Later versions write keys that earlier ones did not. At its default, such a key must not make another case.
_DEFAULTS = {"burstiness": 1, "best_of": 1, "use_beam_search": False}


def recognises(source: Source) -> bool:
    return any(map(source.holds, ("avg_latency", "mean_ttft_ms", "median_ttft_ms", *RATES)))


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for run in source.records:
        time = re.sub(r"^(\d{8})-(\d{6})$", r"\1T\2", str(run.get("date") or ""))
        case, fault, settings = serving.case_name(run), serving.fault(run), _settings(run)
        for row in _metrics(run):
            yield row._replace(case=case, time=time, fault=fault, settings=settings)


def _metrics(run: serving.Run) -> Iterator[Row]:
    yield from serving.metrics(run, RATES)
    if "avg_latency" in run:
        yield Row("avg_latency", run["avg_latency"], "s")
        for rank, value in run.get("percentiles", {}).items():
            yield Row(f"p{rank}_latency", value, "s")


def _settings(run: serving.Run) -> dict[str, Any]:
    restated = {"tokenizer_id": run.get("model_id"), "endpoint_type": run.get("backend")}
    defaults = _DEFAULTS | restated
    settings = {}
    for key, value in run.items():
        if _was_chosen(key, value) and value != defaults.get(key):
            settings[key] = value
    settings |= {"request_rate": None, "max_concurrency": None} | serving.bounded_load(run)
    if run.get("total_num_tokens") and run.get("num_requests"):  # `bench throughput` counts prompts and answers as one
        settings["total_len"] = serving.mean_length(run["total_num_tokens"], run["num_requests"])
    return settings | serving.lengths(run)


def _was_chosen(key: str, value: Any) -> bool:
    """Tell what the run was asked to do from what it reports. Forks and wrappers add keys of both kinds."""
    if isinstance(value, str) and not (cells.is_number(value) or cells.is_blank(value)):
        return True
    if isinstance(value, float) and round(value, _CHOSEN_DECIMALS) != value:
        return False
    return isinstance(value, str | int | float) and not _OUTCOME.fullmatch(key)
