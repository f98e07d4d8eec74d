"""Read results that nightbench or another tool wrote.

A module of `readers` turns a file into rows. `reading` then does what all formats share: `meaning` settles units and
directions, and `identity` decides which readings share a series.
"""

from pathlib import Path

from pipeline.formats.model import FORMATS, Hints, Readings
from pipeline.formats.refusals import NeedsOption
from pipeline.formats.source import Source

__all__ = ["FORMATS", "Hints", "NeedsOption", "Readings", "Source", "parse", "read"]


def read(path: Path, hints: Hints | None = None) -> Readings:
    """Read one file. Raises NeedsOption where the file says too little, and InputError where it is wrong."""
    return parse(Source.open(path), hints or Hints())


def parse(source: Source, hints: Hints) -> Readings:
    """Read a file that is already in memory."""
    from pipeline.formats import reading  # it brings in pandas, which most commands never need

    return reading.parse(source, hints)
