"""All that is kept about a series. Its size is fixed, so a night costs the same after ten years."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

VERSION = 1  # raise it when the record or its meaning changes: stored memories are then rebuilt from history

RECORD = np.dtype([(name, "<f8") for name in ("nights", "reference", "level", "noise", "loss", "age")])


@dataclass
class Memory:
    records: np.ndarray

    @classmethod
    def blank(cls, size: int) -> Self:
        return cls(np.zeros(size, RECORD))

    @classmethod
    def from_bytes(cls, stored: Sequence[bytes | None]) -> Self:
        blank = bytes(RECORD.itemsize)
        return cls(np.frombuffer(bytearray().join(one or blank for one in stored), RECORD, len(stored)))

    def to_bytes(self) -> list[bytes]:
        return self.records.view(f"V{RECORD.itemsize}").tolist()

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(np.atleast_1d(self.records[index]))

    def __setitem__(self, index: Any, other: Self) -> None:
        self.records[np.atleast_1d(index) if np.isscalar(index) else index] = other.records
