"""The result files of airspeed velocity: `results/MACHINE/COMMIT-ENVIRONMENT.json`, in version 1 or 2."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from pipeline.formats.model import SHOWN, Hints, Row
from pipeline.formats.source import Source

# The start of a benchmark's name says what it measures. The unit of a `track_` benchmark is not in these files.
_KINDS = {
    r"time(raw)?_|Time(raw)?[A-Z_]": Row("time", None, "s"),
    r"peakmem_|PeakMem[A-Z_]": Row("peak_memory_used", None, "B"),
    r"mem_|Mem[A-Z_]": Row("object_size", None, "B"),
}
_TRACKED = Row("value", None, better=SHOWN)
_SHORT_HASH = 8


def recognises(source: Source) -> bool:
    return source.holds("commit_hash", "results", "params")


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    """Like asv itself, this dates a result by its commit, and begins a new history where a benchmark was edited."""
    for run in source.documents:
        machine = run["params"].get("machine", "")
        environment = {"machine": machine, "environment": run.get("env_name") or run.get("python")}
        for name, result in _results(run):
            settings = environment | {"source": str(result.get("version") or "")[:_SHORT_HASH]}
            for case, value in _values(name, result):
                yield _row(name, value)._replace(
                    case=case,
                    time=run["date"],
                    hardware=run["params"].get("cpu") or machine,
                    revision=run["commit_hash"],
                    settings=settings,
                )


def _results(run: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, result in run["results"].items():
        if "result_columns" in run:
            yield name, dict(zip(run["result_columns"], result, strict=False))  # empty columns at the end are cut off
        else:
            fields = result if isinstance(result, dict) else {"result": result}
            yield name, fields | {"version": run.get("benchmark_version", {}).get(name)}


def _values(name: str, result: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Pair each value with its name. There is one for each combination of the parameters."""
    values = result.get("result")
    if values is None:
        yield name, None
        return
    combinations = itertools.product(*(result.get("params") or []))
    for arguments, value in zip(combinations, values if isinstance(values, list) else [values], strict=True):
        # An object with no repr of its own is named by its address, which differs in every run.
        listed = re.sub(r" at 0x[0-9a-fA-F]+", "", ", ".join(arguments))
        yield f"{name}({listed})" if arguments else name, value


def _row(name: str, value: Any) -> Row:
    function = name.rpartition(".")[2]
    row = next((row for prefix, row in _KINDS.items() if re.match(prefix, function)), _TRACKED)
    if value is None:
        return row._replace(fault="it failed")
    if math.isnan(value):
        return row._replace(better=SHOWN, fault="it was skipped")
    return row._replace(value=value)
