"""nightbench's own result documents."""

from collections.abc import Iterator

from pipeline.formats.model import Hints, Row, Source
from pipeline.results import Result


def recognises(source: Source) -> bool:
    return source.holds("format", "case", "launches")


def results(source: Source) -> list[Result]:
    return [Result.model_validate(document) for document in source.documents]


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for result in results(source):
        case = f"{result.case} (tuned)" if result.tuned else result.case
        fault = "" if result.state == "ok" else f"{result.state}: {result.reason}"[:300]
        labels = (case, result.started_at, result.hardware.model, result.software.revision, fault)
        for launch in result.launches:
            for name, value in launch.metrics.items():
                yield Row(name, value, result.metrics[name].unit, result.metrics[name].better or "shown", *labels)
        if not result.launches:
            yield Row("step_time", None, "s", "lower", *labels)
