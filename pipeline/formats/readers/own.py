"""nightbench's own files: result documents, and the JSON Lines export."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.formats.model import SHOWN, Hints, Row
from pipeline.formats.source import Source, opened
from pipeline.results import OUTPUTS, Result

_EXPORT = "nightbench_export"  # the key of an export's first line
_LONGEST_REASON = 300


def recognises(source: Source) -> bool:
    return source.holds("case", "launches") or source.holds(_EXPORT)


def is_export(path: Path) -> bool:
    """Say from its first bytes whether a file is an export, which may be too large to read whole."""
    if not path.is_file():  # a pipe can be read only once
        return False
    with opened(path) as file:
        return f'{{"{_EXPORT}":'.encode() in file.read(32)


def results(source: Source) -> list[Result]:
    """List the file's result documents. An export has none: the store restores it by itself."""
    if source.holds(_EXPORT):
        return []
    return [Result.model_validate(document) for document in source.documents]


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    if source.holds(_EXPORT):
        yield from _exported_points(source)
    for result in results(source):
        yield from _launches(result)


def _launches(result: Result) -> Iterator[Row]:
    template = Row(
        "step_time",
        None,
        "s",
        "lower",
        case=_case(result.case, result.tuned),
        time=result.started_at,
        hardware=result.hardware.model,
        revision=result.software.revision,
        fault="" if result.state == "ok" else f"{result.state}: {result.reason}"[:_LONGEST_REASON],
        settings={"executor": result.executor, **result.params, **result.tuned},
    )
    if not result.launches:
        yield template
    for launch in result.launches:
        for name, value in launch.metrics.items():
            metric = result.metrics[name]
            yield template._replace(metric=name, value=value, unit=metric.unit, better=metric.better or SHOWN)


def _exported_points(source: Source) -> Iterator[Row]:
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for line in source.documents:
        tables[line.get("table")].append(line.get("row"))
    uncounted_runs = {run["id"] for run in tables["run"] if run["excluded_at"] or run["kind"] == "trial"}
    templates = {
        series["id"]: Row(
            series["metric"],
            None,
            series["unit"],
            series["better"] or SHOWN,
            case=_case(series["case_name"], series["tuned"]),
            hardware=series["hardware"],
            settings={"executor": series["executor"], **series["params"], **series["tuned"]},
        )
        for series in tables["series"]
    }
    for point in tables["point"]:
        template = templates[point["series"]]
        if template.metric != OUTPUTS:
            fault = "its run is in no baseline" if point["run"] in uncounted_runs else ""
            yield template._replace(value=point["value"], time=point["time"], fault=fault)


def _case(name: str, tuned: dict[str, Any]) -> str:
    return f"{name} (tuned)" if tuned else name
