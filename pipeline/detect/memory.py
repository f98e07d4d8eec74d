"""All that is kept about a series. Its size is fixed, so a night costs the same after ten years.

The detector works on costs: logs of values, signed so that more is worse. A difference of costs is a relative change.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

VERSION = 5  # raise it when the layout or its meaning changes: stored memories are then rebuilt from history
WINDOW = 48

_FIELDS = 17
_NUMBER = np.dtype("<f4")
_BYTES = (WINDOW + _FIELDS) * _NUMBER.itemsize


class _Field:
    """A named row of the table."""

    def __init__(self, row: int) -> None:
        self.row = WINDOW + row

    def __get__(self, memory: "SeriesState", owner: type) -> np.ndarray:
        return memory.table[self.row]

    def __set__(self, memory: "SeriesState", values: np.ndarray) -> None:
        memory.table[self.row] = values


class SeriesState:
    """A table with a column for each series. All zeros is a series never seen."""

    nights = _Field(0)
    level = _Field(1)  # the cost of an ordinary night, at present
    age = _Field(2)  # nights at this level
    loss = _Field(3)  # the level less the reference: positive while regressed, else zero
    loss_age = _Field(4)  # nights since that loss began
    noise = _Field(5)  # the s.d. from one night to the next, blind to spikes, steps and drift
    slow_mode = _Field(6)  # how far from the level the series goes again and again
    fast_mode = _Field(7)
    # Running means, from which one night is judged.
    residual_square = _Field(8)
    machine_square = _Field(9)
    machine_product = _Field(10)
    spread_square = _Field(11)
    launches = _Field(12)
    host = _Field(13)  # the usual logs of the host loop and of device time; zero if never given
    device = _Field(14)
    old_host = _Field(15)  # the same over months
    suite = _Field(16)  # how many series it was last judged among

    def __init__(self, table: np.ndarray) -> None:
        self.table = table

    @property
    def window(self) -> np.ndarray:
        """The last nights' costs less the level of their day, newest first: the noise, with the steps taken out."""
        return self.table[:WINDOW]

    def a_night_later(self, level: np.ndarray, residual: np.ndarray) -> Self:
        later = type(self)(np.concatenate([residual[None], self.window[:-1], self.table[WINDOW:]], dtype=_NUMBER))
        later.level = level
        later.nights += 1
        later.age += 1
        later.loss_age += 1
        return later

    @classmethod
    def blank(cls, size: int) -> Self:
        return cls(np.zeros((WINDOW + _FIELDS, size), _NUMBER))

    @classmethod
    def from_bytes(cls, stored: Sequence[bytes | None]) -> Self:
        numbers = np.frombuffer(b"".join(one or bytes(_BYTES) for one in stored), _NUMBER)
        return cls(numbers.reshape(len(stored), WINDOW + _FIELDS).T.copy())

    def to_bytes(self) -> list[bytes]:
        return self.table.T.copy().view(f"V{_BYTES}").ravel().tolist()

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.table[:, _columns(index)])

    def __setitem__(self, index: Any, other: Self) -> None:
        self.table[:, _columns(index)] = other.table


def _columns(index: Any) -> Any:
    return [index] if np.isscalar(index) else index
