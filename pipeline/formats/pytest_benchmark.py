"""pytest-benchmark's `--benchmark-json`."""

from collections.abc import Iterator

from pipeline.formats.model import Hints, Row, Source


def recognises(source: Source) -> bool:
    return source.holds("benchmarks", "machine_info")


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for run in source.documents:
        cpu = run.get("machine_info", {}).get("cpu", {})
        for benchmark in run["benchmarks"]:
            yield Row(
                "time",
                benchmark["stats"]["median"],
                "s",
                case=benchmark.get("fullname") or benchmark["name"],
                time=run.get("datetime"),
                hardware=cpu.get("brand_raw") or cpu.get("brand", ""),
                revision=run.get("commit_info", {}).get("id", ""),
            )
