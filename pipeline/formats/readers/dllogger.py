"""NVIDIA's DLLogger: its JSON lines (`DLLL {...}`) or its console form (`DLL date - step key : value`)."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pipeline.errors import InputError
from pipeline.formats import logs
from pipeline.formats.cells import is_number
from pipeline.formats.model import SHOWN, Hints, Row
from pipeline.formats.source import Source
from pipeline.formats.units import unit_in_name, unit_of

_JSON_MARK = "DLLL {"
_CONSOLE = re.compile(r"DLL (?P<time>\d{4}-\d\d-\d\d [\d:.]+) - (?P<text>.*)")
_PAIR = re.compile(r"(?P<key>\S+) : (?P<value>\S+)(?: (?!\S+ :)(?P<unit>\S+))?")
_PERCENTILE = re.compile(r"([\d.]+)%")
_SUMMARY_STEPS: tuple[Any, ...] = ([], "", "()", "avg", "Summary:", "Summary")
# Scripts log all their arguments. These say where a run kept its files, and so differ from one run to the next.
_PLACES = re.compile(r"(.*_)?(output|out|log|logs|checkpoint|workspace|resume|time)|gpu|gpu_id")
_NAMES_A_RUN = re.compile(r"^\.?/|20\d\d-?[01]\d-?[0-3]\d")  # a path or a date, under any key


@dataclass
class _Run:
    """What was logged under one set of parameters. Several runs may be appended to one log."""

    parameters: dict[str, Any] = field(default_factory=dict)
    summary: list[tuple[str, Row]] = field(default_factory=list)  # each with the key that it was logged under
    steps: dict[str, list[float]] = field(default_factory=dict)
    time: Any = None  # of its latest record

    def add(self, record: dict[str, Any]) -> None:
        self.time = record.get("timestamp") or record["datetime"]
        percentile = _PERCENTILE.fullmatch(str(record["step"]))
        for key, value in record["data"].items():
            if not (is_number(str(value)) or str(value).lower() in ("nan", "inf")):
                continue
            if percentile:
                self.summary.append((key, Row(f"{key}_p{percentile[1]}", value, time=self.time)))
            elif record["step"] in _SUMMARY_STEPS:
                self.summary.append((key, Row(key, value, time=self.time)))
            else:
                self.steps.setdefault(key, []).append(float(value))


def recognises(source: Source) -> bool:
    if _JSON_MARK.encode() in source.data:
        return True
    if b"DLL " not in source.data:
        return False
    # Some scripts lay out the console lines in their own way, which only a pattern can read.
    return any(_PAIR.search(line["text"]) for line in map(_CONSOLE.search, source.lines) if line)


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    units: dict[str, str] = {}
    runs = [_Run()]
    for record in _records(source):
        if record.get("type") == "METADATA":
            unit = record["metadata"].get("unit")
            units[record["metric"]] = "" if unit in (None, "None") else unit
        elif record["step"] == "PARAMETER":
            _take_parameters(runs, _parameters(record["data"]))
        else:
            runs[-1].add(record)
    for run in runs:
        settings = {key: value for key, value in run.parameters.items() if not _NAMES_A_RUN.search(str(value))}
        for row in _results(run, units, hints):
            yield row._replace(settings=settings, context=run.parameters)


def _take_parameters(runs: list[_Run], parameters: dict[str, Any]) -> None:
    """Parameters come before a run's measurements. Later ones, such as a loss scale, only report progress."""
    if runs[-1].time is None:
        runs[-1].parameters |= parameters
    elif runs[-1].parameters.keys() & parameters.keys():
        runs.append(_Run(parameters))


def _parameters(data: dict[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for key, value in data.items():
        parameters |= logs.namespace_arguments(str(value)) or {key: value}
    return {key: value for key, value in parameters.items() if key != "loss_scale" and not _PLACES.fullmatch(key)}


def _results(run: _Run, units: dict[str, str], hints: Hints) -> Iterator[Row]:
    """Give the summary. Where that holds no speed, add the readings of each metric that only steps report."""
    results = [_with_unit(row, key, units) for key, row in run.summary]
    if all(row.better == SHOWN for row in results):
        summed_up = {row.metric for row in results}
        for key, steps in run.steps.items():
            if key not in summed_up:
                row = _with_unit(Row(key, None, time=run.time), key, units)
                results += [row._replace(value=value) for value in logs.readings(steps, hints)]
    # A metric that is summed up several times comes from appended runs, and each keeps its own time.
    times_logged = Counter(row.metric for row in results)
    for row in results:
        yield row if times_logged[row.metric] > 1 else row._replace(time=run.time)


def _with_unit(row: Row, key: str, units: dict[str, str]) -> Row:
    """DLLogger's users give times in seconds unless they say otherwise. Losses and the like are shown, not judged."""
    name, unit_in_key = unit_in_name(key)
    unit = units.get(key) or unit_in_key
    if not unit and re.search(r"latency|(^|_)(time|took|duration)($|_)", key, re.I):
        unit = "s"
    if not unit and re.search(r"throughput|(^|_)(perf|speed)$", key, re.I):
        unit = "items/s"
    return row._replace(metric=row.metric.replace(key, name), unit=unit, better="" if unit_of(unit).better else SHOWN)


def _records(source: Source) -> Iterator[dict[str, Any]]:
    """List the records. A log that holds both forms holds each record twice, so only its JSON is read."""
    if _JSON_MARK.encode() not in source.data:
        for line in filter(None, map(_CONSOLE.search, source.lines)):
            yield from _console_records(line["time"], line["text"])
    for number, line_text in enumerate(source.lines, 1):
        if _JSON_MARK in line_text:
            try:
                yield json.loads("{" + line_text.partition(_JSON_MARK)[2])
            except json.JSONDecodeError:
                raise InputError(f"line {number} is cut short or is not valid JSON") from None


def _console_records(time: str, text: str) -> Iterator[dict[str, Any]]:
    """Turn one console line into the records that the JSON form would have."""
    pairs = list(_PAIR.finditer(text))
    if not pairs:
        return
    step = text[: pairs[0].start()].strip()
    if step == "PARAMETER" and "Namespace(" in text:
        yield {"step": step, "data": {"arguments": text}}
        return
    for pair in pairs:
        if pair["unit"]:
            yield {"type": "METADATA", "metric": pair["key"], "metadata": {"unit": pair["unit"]}}
    yield {"datetime": time, "step": step, "data": {pair["key"]: pair["value"] for pair in pairs}}
