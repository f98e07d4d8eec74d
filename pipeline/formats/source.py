"""A file's bytes, and the views of them that readers share: as a log and as JSON."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self, cast

from pipeline.errors import InputError

MOST_BYTES = 256 * 2**20
HEAD_BYTES = 2**16  # enough to tell a format by

# A code fence, comments, or the assignment that opens a `data.js`.
_BEFORE_JSON = re.compile(r"(\s*+(```|//|#).*+)*+\s*+(window\.\w+\s*=\s*)?(?=\{\s*[\"}]|\[\s*[{\]])")
_NEXT_DOCUMENT = re.compile(r"[^\s;`]")
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_DATE_IN_PATH = re.compile(
    r"(?<!\d)(20\d\d)[-_.]?(0\d|1[0-2])[-_.]?([0-3]\d)(?:[-_T]?([0-2]\d)[-_:]?([0-5]\d)[-_:]?([0-5]\d))?(?!\d)"
)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading, and unpack it if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@dataclass(frozen=True)
class Source:
    """One file in memory."""

    name: str
    data: bytes
    modified: datetime

    @classmethod
    def open(cls, path: Path) -> Self:
        too_large = InputError(f"{path}: a file may hold {MOST_BYTES // 2**20} MiB at most; split it")
        with opened(path) as file:
            status = path.stat()
            if status.st_size > MOST_BYTES:
                raise too_large
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise too_large
        return cls(str(path), data, datetime.fromtimestamp(status.st_mtime, UTC))

    @property
    def stem(self) -> str:
        """The file's name without its suffix or any date, so that each night's file has the same one."""
        unpacked = re.sub(r"(?i)\.gz$", "", self.name)
        return _DATE_IN_PATH.sub("", Path(unpacked).stem).strip("-_. ")

    @property
    def folder(self) -> str:
        """The absolute path of the file's folder, also without any date."""
        return os.path.normpath(_DATE_IN_PATH.sub("", str(Path(self.name).absolute().parent)))

    @property
    def time_in_path(self) -> str | None:
        """The date, and perhaps the hour, in the name of the file or of its folder."""
        found = _DATE_IN_PATH.search("/".join(Path(self.name).parts[-2:]))
        return "{}-{}-{} {}:{}:{}".format(*found.groups("00")) if found else None

    @cached_property
    def head(self) -> str:
        return self.data[:HEAD_BYTES].decode("utf-8-sig", "replace")

    @cached_property
    def lines(self) -> list[str]:
        """The file as a log, which may hold anything: stray bytes and colours are no reason to refuse it."""
        return _TERMINAL_CODE.sub("", self.data.decode("utf-8-sig", "replace")).splitlines()

    @cached_property
    def documents(self) -> list[Any]:
        """The file as JSON: one value, or one after another. It is empty if the file does not begin like JSON."""
        opening = _BEFORE_JSON.match(self.head)
        if not opening:
            return []
        text = self.data.decode("utf-8-sig")
        decoder = json.JSONDecoder()
        documents = []
        position = opening.end()
        while start := _NEXT_DOCUMENT.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            documents.append(document)
        return documents

    @cached_property
    def records(self) -> list[Any]:
        """The JSON values, with a list standing for its items: tools write records as lines or as one list."""
        lists = (document if isinstance(document, list) else [document] for document in self.documents)
        return [record for records in lists for record in records]

    def holds(self, *keys: str) -> bool:
        """Say whether the file is JSON whose first record has all these keys."""
        first = self.records[0] if self.records else None
        return isinstance(first, dict) and first.keys() >= set(keys)
