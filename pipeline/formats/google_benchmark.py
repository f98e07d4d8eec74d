"""Google Benchmark's `--benchmark_format=json`."""

from collections.abc import Iterator
from typing import Any

from pipeline.formats.model import Hints, Row, Source

_AGGREGATES = ("mean", "median", "stddev", "cv", "BigO", "RMS")


def recognises(source: Source) -> bool:
    return source.holds("benchmarks", "context")


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for run in source.documents:
        kinds: dict[str, dict[str, list[Any]]] = {}
        for entry in run["benchmarks"]:
            name, aggregate = _identify(entry)
            kinds.setdefault(name, {}).setdefault(aggregate, []).append(entry)
        for name, entries in kinds.items():
            # An aggregate stands in only where the repetitions were left out of the report.
            for entry in entries.get("") or entries.get("median") or entries.get("mean") or []:
                for row in _metrics(entry):
                    yield row._replace(case=name, time=run.get("context", {}).get("date"))


def _identify(entry: dict[str, Any]) -> tuple[str, str]:
    if "run_type" in entry:
        return entry.get("run_name", entry["name"]), entry.get("aggregate_name", "")
    name, _, suffix = entry["name"].rpartition("_")  # older versions mark an aggregate by its name alone
    return (name, suffix) if suffix in _AGGREGATES else (entry["name"], "")


def _metrics(entry: dict[str, Any]) -> Iterator[Row]:
    unit = entry.get("time_unit", "ns")
    if entry.get("error_occurred") or entry.get("skipped"):
        why = entry.get("error_message") or entry.get("skip_message") or "it reported an error"
        yield Row("real_time", None, unit, "shown" if entry.get("skipped") else "", fault=why[:300])
        return
    yield Row("real_time", entry["real_time"], unit)
    if "cpu_time" in entry:
        yield Row("cpu_time", entry["cpu_time"], unit)
    for rate in ("bytes_per_second", "items_per_second"):
        if rate in entry:
            yield Row(rate, entry[rate])
