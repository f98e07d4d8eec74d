"""PyTorch's compiler benchmarks (`benchmarks/dynamo`): their CSV, and the JSON records of its benchmark database."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pipeline.formats import cells
from pipeline.formats.model import SHOWN, Hints, Row
from pipeline.formats.readers.table import labels, layout, sections
from pipeline.formats.source import Source

_CSV_COLUMNS = {"dev", "name", "batch_size"}
# The unit and direction of each result. The files state neither. The other columns count graphs and are left out.
_RESULTS = {
    "abs_latency": ("ms", "lower"),
    "speedup": ("x", "higher"),
    "eager_latency": ("ms", "lower"),
    "compilation_latency": ("s", "lower"),
    "dynamo_peak_mem": ("GB", "lower"),
    "eager_peak_mem": ("GB", "lower"),
    "compression_ratio": ("x", SHOWN),  # the quotient of the two peaks
    "input_tokens_per_second": ("tokens/s", "higher"),
    "output_tokens_per_second": ("tokens/s", "higher"),
}
_COMPILER_BENCHMARK = "TorchInductor"


def recognises(source: Source) -> bool:
    if source.documents:
        return source.holds("benchmark", "model", "metric")
    header = layout.find_header(source)
    columns = set(map(labels.key_of, header.filled)) if header else set()
    # With a date, it is someone's own history, which the reader of any CSV takes.
    is_dated = not columns.isdisjoint(labels.HEADERS[labels.Role.TIME])
    return columns >= _CSV_COLUMNS and not columns.isdisjoint(("speedup", "accuracy")) and not is_dated


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    if not source.documents:
        for table in sections.read_tables(source):
            yield from _table(table.body.rename(columns=labels.key_of), source)
    for record in source.records:
        yield from _record(record)


def _table(body: pd.DataFrame, source: Source) -> Iterator[Row]:
    for texts in body.to_numpy():
        line = dict(zip(body.columns, map(str.strip, texts), strict=True))
        # The suite, the precision and the mode stand only in the file's name.
        settings = {"file": source.stem} | {key: line.get(key) for key in ("dev", "batch_size", "tag")}
        fault = _failure(line)
        for metric, (unit, better) in _RESULTS.items():
            if line.get(metric):
                value = None if fault else line[metric]
                # A model that failed is written with a batch size of zero, which is no other configuration.
                yield Row(metric, value, unit, better, line["name"], fault=fault, settings={} if fault else settings)


def _failure(line: dict[str, str]) -> str:
    """A model that did not run has a word or a zero for its speedup, and zeros after it."""
    speedup = line.get("speedup", "1") or "0"
    if not cells.is_number(speedup):
        return f"it ended with {speedup}"
    return "" if speedup.strip("0.,") else "it did not run"


def _record(record: dict[str, Any]) -> Iterator[Row]:
    benchmark, model, metric = record["benchmark"], record["model"], record["metric"]
    if benchmark.get("name") == _COMPILER_BENCHMARK and metric["name"] not in _RESULTS:
        return
    unit, better = _RESULTS.get(metric["name"], ("", "")) if benchmark.get("name") == _COMPILER_BENCHMARK else ("", "")
    runner = (record.get("runners") or [{}])[0]
    settings = {
        "benchmark": benchmark.get("name"),
        "mode": benchmark.get("mode"),
        "dtype": benchmark.get("dtype"),
        "backend": model.get("backend"),
        "origins": ",".join(model.get("origins") or []),
        "inputs": record.get("inputs"),
    }
    for extra in (benchmark.get("extra_info") or {}, model.get("extra_info") or {}):
        settings |= {key: value for key, value in extra.items() if key != "args"}
    for value in metric.get("benchmark_values") or []:
        yield Row(
            metric["name"],
            value,
            metric.get("unit") or (metric.get("extra_info") or {}).get("unit") or unit,
            better,
            case=model["name"],
            time=record.get("timestamp"),
            hardware=runner.get("gpu_info", ""),
            revision=record.get("head_sha", ""),
            settings=settings | (benchmark.get("extra_info") or {}).get("args", {}),  # vLLM keeps its arguments here
        )
