"""The "Serving Benchmark Result" block that `vllm bench serve` prints. SGLang's is read too."""

import re
from collections.abc import Iterator
from typing import Any

from pipeline.formats import cells, logs, serving
from pipeline.formats.model import Hints, Row
from pipeline.formats.readers import sglang, vllm
from pipeline.formats.source import Source

_TITLE = "= Serving Benchmark Result ="
_END = "=" * 40
# The key that the JSON result has for each label, so that both forms give the same metrics.
_KEYS = {
    "successful requests": "completed",
    "failed requests": "failed",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "max reqeuest concurrency": "max_concurrency",  # as SGLang long spelled it
    "backend": "backend",
    "request rate configured (rps)": "request_rate",
    "traffic request rate": "request_rate",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "request throughput (req/s)": "request_throughput",
    "request goodput (req/s)": "request_goodput",
    "input token throughput (tok/s)": "input_throughput",
    "peak output token throughput (tok/s)": "max_output_tokens_per_s",
    "output token throughput (tok/s)": "output_throughput",
    "total token throughput (tok/s)": "total_token_throughput",
}
_LABEL = "|".join(map(re.escape, _KEYS))
_LATENCY = r"(?P<statistic>mean|median|p[\d.]+) (?P<latency>ttft|tpot|itl|e2el|e2e latency) \(ms\)"
_ENTRY = re.compile(rf"\b(?:(?P<label>{_LABEL})|{_LATENCY}):\s+(?P<value>\S+)", re.I)
# Both tools print their arguments first. These say what was measured.
_ARGUMENTS = ("model", "backend", "label", "tag", "metadata", "dataset_name", "dataset_path", "num_prompts")


def recognises(source: Source) -> bool:
    return _TITLE.encode() in source.data and not source.documents


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for run in _runs(source.lines):
        settings = {key: run.get(key) for key in _ARGUMENTS} | serving.bounded_load(run) | serving.lengths(run)
        settings["num_prompts"] = int(run.get("num_prompts") or run.get("completed", 0) + run.get("failed", 0))
        if float(run.get("burstiness", 1)) != 1:
            settings["burstiness"] = run["burstiness"]
        case = serving.case_name(run | {"model_id": run["model"]}) if "model" in run else ""
        for row in serving.metrics(run, vllm.RATES | sglang.RATES):
            yield row._replace(case=case, fault=serving.fault(run), settings=settings)


def _runs(lines: list[str]) -> Iterator[dict[str, Any]]:
    """List each block's entries, together with the arguments and the load that were printed before it."""
    run: dict[str, Any] = {}
    in_block = False
    for line in lines:
        starts_run = "Namespace(" in line and "num_prompts=" in line
        if in_block and (starts_run or _TITLE in line or _END in line):
            yield run
            run, in_block = {}, False
        if starts_run:
            run = dict(logs.namespace_arguments(line))
        elif _TITLE in line:
            in_block = True
        elif entry := _ENTRY.search(line):
            _add(run, entry, in_block)
    if in_block:
        yield run


def _add(run: dict[str, Any], entry: re.Match[str], in_block: bool) -> None:
    if entry["label"]:
        key = _KEYS[entry["label"].lower()]
    else:
        key = f"{entry['statistic']}_{entry['latency']}_ms".lower().replace(" ", "_")
    if key in ("request_rate", "max_concurrency"):
        if cells.is_number(entry["value"]):  # otherwise it says "inf", "None" or "not set"
            run[key] = float(entry["value"])
    elif in_block and key == "backend":
        run[key] = entry["value"]
    elif in_block:
        run[key] = float(entry["value"])
