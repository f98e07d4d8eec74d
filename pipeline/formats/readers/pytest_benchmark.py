"""pytest-benchmark's `--benchmark-json`, and the files in its storage folder."""

from collections.abc import Iterator

from pipeline.formats.model import Hints, Row
from pipeline.formats.source import Source


def recognises(source: Source) -> bool:
    return source.holds("benchmarks", "machine_info")


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for run in source.documents:
        machine = run.get("machine_info", {})
        cpu = machine.get("cpu", {})
        # pytest-benchmark itself keeps a history for each system and minor version of Python.
        minor_version = ".".join(machine.get("python_version", "").split(".")[:2])
        interpreter = f"{machine.get('python_implementation', '')} {minor_version}"
        settings = {"system": machine.get("system"), "interpreter": interpreter}
        for benchmark in run["benchmarks"]:
            yield Row(
                "time",
                benchmark["stats"]["median"],
                "s",
                case=benchmark.get("fullname") or benchmark["name"],
                time=run.get("datetime"),
                hardware=cpu.get("brand_raw") or cpu.get("brand", ""),
                revision=run.get("commit_info", {}).get("id", ""),
                settings=settings,
            )
