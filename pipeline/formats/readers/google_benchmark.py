"""Google Benchmark's `--benchmark_format=json`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from pipeline.formats.model import SHOWN, Hints, Row
from pipeline.formats.source import Source

Entry = dict[str, Any]

_AGGREGATES = ("mean", "median", "stddev", "cv", "BigO", "RMS")
_REPETITION = ""  # in place of an aggregate's name
_LONGEST_REASON = 300


def recognises(source: Source) -> bool:
    return source.holds("benchmarks", "context")


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for run in source.documents:
        context = run.get("context", {})
        program = PureWindowsPath(context.get("executable", "")).name  # it splits at either kind of slash
        for name, namesakes in _by_name(run["benchmarks"]).items():
            for number, entries in enumerate(namesakes.values(), 1):
                # One name may be registered several times, with other code behind it.
                settings = {"program": program, "registration": number if number > 1 else None}
                for entry in _measurements(entries):
                    for row in _metrics(entry):
                        yield row._replace(case=name, time=context.get("date"), settings=settings)


def _by_name(entries: list[Entry]) -> dict[str, dict[Any, list[Entry]]]:
    """Group the entries by the benchmark's name, and then by the place where it was registered."""
    grouped: dict[str, dict[Any, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        name, _ = _name_and_aggregate(entry)
        grouped[name][entry.get("family_index")].append(entry)
    return grouped


def _measurements(entries: list[Entry]) -> list[Entry]:
    """Choose the repetitions. An aggregate stands in only where they were left out of the report."""
    for wanted in (_REPETITION, "median", "mean"):
        if chosen := [entry for entry in entries if _name_and_aggregate(entry)[1] == wanted]:
            return chosen
    return []


def _name_and_aggregate(entry: Entry) -> tuple[str, str]:
    if "run_type" in entry:
        return entry.get("run_name") or entry["name"], entry.get("aggregate_name", _REPETITION)
    name, _, suffix = entry["name"].rpartition("_")  # older versions mark an aggregate by its name alone
    return (name, suffix) if suffix in _AGGREGATES else (entry["name"], _REPETITION)


def _metrics(entry: Entry) -> Iterator[Row]:
    unit = entry.get("time_unit", "ns")
    if entry.get("error_occurred") or entry.get("skipped"):
        reason = entry.get("error_message") or entry.get("skip_message") or "it reported an error"
        yield Row("real_time", None, unit, SHOWN if entry.get("skipped") else "", fault=reason[:_LONGEST_REASON])
        return
    yield Row("real_time", entry["real_time"], unit)
    if "cpu_time" in entry:
        yield Row("cpu_time", entry["cpu_time"], unit)
    for rate in ("bytes_per_second", "items_per_second"):
        if rate in entry:
            yield Row(rate, entry[rate])
