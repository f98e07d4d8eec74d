"""Read results that nightbench or another tool wrote. Each format is one module; see `model.Reader`."""

from pathlib import Path

from pipeline.formats.model import FORMATS, Hints, Readings, Source

__all__ = ["FORMATS", "Hints", "Readings", "Source", "parse", "read"]


def read(path: Path, hints: Hints | None = None) -> Readings:
    """All that one file holds. Raises InputError, naming the option to add where the file says too little."""
    return parse(Source.open(path), hints or Hints())


def parse(source: Source, hints: Hints) -> Readings:
    from pipeline.formats import reading  # it brings in pandas, which most commands never need

    return reading.parse(source, hints)
