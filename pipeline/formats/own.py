"""nightbench's own files: result documents, and the JSON Lines export."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.formats.model import Hints, Row, Source, opened
from pipeline.results import OUTPUTS, Result

_EXPORT = "nightbench_export"  # the key of an export's first line


def recognises(source: Source) -> bool:
    return source.holds("case", "launches") or source.holds(_EXPORT)


def is_export(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with opened(path) as file:
        return f'{{"{_EXPORT}":'.encode() in file.read(32)


def results(source: Source) -> list[Result]:
    return [] if source.holds(_EXPORT) else [Result.model_validate(document) for document in source.documents]


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    if source.holds(_EXPORT):
        yield from _points(source)
    for result in results(source):
        case = f"{result.case} (tuned)" if result.tuned else result.case
        fault = "" if result.state == "ok" else f"{result.state}: {result.reason}"[:300]
        labels = (case, result.started_at, result.hardware.model, result.software.revision, fault)
        for launch in result.launches:
            for name, value in launch.metrics.items():
                yield Row(name, value, result.metrics[name].unit, result.metrics[name].better or "shown", *labels)
        if not result.launches:
            yield Row("step_time", None, "s", "lower", *labels)


def _points(source: Source) -> Iterator[Row]:
    tables: dict[str, list[dict]] = {"run": [], "series": [], "point": []}
    for line in source.documents:
        tables.get(line.get("table"), []).append(line.get("row"))
    series = {row["id"]: row for row in tables["series"]}
    left_out = {run["id"] for run in tables["run"] if run["excluded_at"] or run["kind"] == "trial"}
    for point in tables["point"]:
        its = series[point["series"]]
        if its["metric"] != OUTPUTS:
            case = f"{its['case_name']} (tuned)" if its["tuned"] else its["case_name"]
            fault = "its run is in no baseline" if point["run"] in left_out else ""
            meaning = (its["unit"], its["better"] or "shown")
            yield Row(its["metric"], point["value"], *meaning, case, point["time"], its["hardware"], fault=fault)
