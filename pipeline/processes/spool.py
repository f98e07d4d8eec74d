"""Keep a program's standard output in a file that cannot fill the disk."""

import os
import threading
from pathlib import Path
from typing import Self

MOST_BYTES = 256 * 2**20
_DRAIN_SECONDS = 60  # for the rest of the pipe; only a process that could not be killed keeps it open


class Spool:
    """Give `pipe` to the program, and read the file after the `with` block. Output past the limit is dropped."""

    def __init__(self, path: Path) -> None:
        self.problem = ""  # why the file does not hold all the output, once that is so
        self._file = path.open("wb", buffering=0)
        self._reading, writing = os.pipe()
        self.pipe = os.fdopen(writing, "wb")
        self._copier = threading.Thread(target=self._copy, daemon=True)
        self._copier.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pipe.close()
        self._copier.join(_DRAIN_SECONDS)

    def _copy(self) -> None:
        """Read to the end in any case, so that the program never blocks on a full pipe."""
        room = MOST_BYTES
        with self._file, os.fdopen(self._reading, "rb", buffering=0) as pipe:
            while chunk := pipe.read(2**16):
                room -= len(chunk)
                if room < 0:
                    self.problem = f"it printed more than {MOST_BYTES / 2**20:g} MiB"
                if self.problem:
                    continue
                try:
                    while chunk:
                        chunk = chunk[self._file.write(chunk) :]
                except OSError as error:
                    self.problem = f"what it printed could not be kept: {error.strerror}"
