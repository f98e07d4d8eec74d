"""NVIDIA's DLLogger: its JSON lines (`DLLL {...}`) or its console form (`DLL date - step key : value`)."""

import json
import re
import statistics
from collections.abc import Iterator
from typing import Any

from pipeline.errors import InputError
from pipeline.formats.cells import is_number
from pipeline.formats.model import Hints, Row, Source
from pipeline.formats.units import unit_in_name, unit_of

_CONSOLE = re.compile(r"DLL (\d{4}-\d\d-\d\d [\d:.]+) - (.*)")
_PAIR = re.compile(r"(\S+) : (\S+)(?: (?!\S+ :)(\S+))?")  # the key, the value and perhaps a unit


def recognises(source: Source) -> bool:
    return b"DLLL {" in source.data or (b"DLL " in source.data and any(map(_CONSOLE.search, source.lines)))


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    """The summary where there is one. A metric that only the steps report is their median, less the warm-up."""
    units: dict[str, str] = {}
    summary: list[tuple[str, str, Any, Any]] = []
    steps: dict[str, list[float]] = {}
    time = None
    for record in _records(source):
        if record.get("type") == "METADATA":
            units[record["metric"]] = record["metadata"].get("unit") or ""
        elif (step := record["step"]) != "PARAMETER":
            time = record.get("timestamp") or record["datetime"]
            rank = re.fullmatch(r"([\d.]+)%", str(step))
            for key, value in record["data"].items():
                if not (is_number(str(value)) or str(value).lower() in ("nan", "inf")):
                    continue
                if rank or step in ([], "", "avg"):
                    summary.append((f"{key}_p{rank[1]}" if rank else key, key, value, time))
                else:
                    steps.setdefault(key, []).append(float(value))

    found = [_row(name, key, value, units)._replace(time=at) for name, key, value, at in summary]
    # Steps add nothing to a summary that holds a speed. Where the summary repeats, runs were appended to one log.
    if not any(row.better != "shown" for row in found):
        summed = {row.metric for row in found}
        found += [_row(key, key, _typical(steps[key]), units)._replace(time=time) for key in steps if key not in summed]
    names = [row.metric for row in found]
    yield from (row if names.count(row.metric) > 1 else row._replace(time=time) for row in found)


def _typical(values: list[float]) -> float:
    if not 0 < values[-1] < float("inf"):  # it ended broken, whatever came before
        return values[-1]
    return statistics.median(value for value in values[-(-len(values) // 10) * (len(values) > 1) :] if value == value)


def _row(name: str, key: str, value: Any, units: dict[str, str]) -> Row:
    """DLLogger's users give times in seconds unless they say otherwise. Losses and the like are shown, not judged."""
    plain, in_name = unit_in_name(key)
    unit = units.get(key) or in_name
    if not unit and re.search(r"latency|(^|_)(time|took|duration)($|_)", key, re.I):
        unit = "s"
    if not unit and re.search(r"throughput|(^|_)(perf|speed)$", key, re.I):
        unit = "items/s"
    return Row(name.replace(key, plain), value, unit, "" if unit_of(unit).better else "shown")


def _records(source: Source) -> Iterator[dict[str, Any]]:
    marked = [(number, line) for number, line in enumerate(source.lines, 1) if "DLLL {" in line]
    for number, line in marked:
        try:
            yield json.loads(line[line.index("DLLL {") + 5 :])
        except json.JSONDecodeError:
            raise InputError(f"line {number} is cut short or is not valid JSON") from None
    for said in [] if marked else filter(None, map(_CONSOLE.search, source.lines)):
        pairs = list(_PAIR.finditer(said[2]))
        step = said[2][: pairs[0].start()].strip() if pairs else "PARAMETER"
        for pair in pairs:
            if pair[3]:
                yield {"type": "METADATA", "metric": pair[1], "metadata": {"unit": pair[3]}}
        yield {"datetime": said[1], "step": "" if step == "()" else step, "data": {pair[1]: pair[2] for pair in pairs}}
