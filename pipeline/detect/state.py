"""All that is kept about a series. Its size is fixed, so a night costs the same after ten years."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pipeline.detect.constants import WINDOW

VERSION = 6  # Raise it when the layout or its meaning changes: stored states are then rebuilt from history.

NIGHTS_AGO = np.arange(WINDOW)[:, None]  # (W, 1): the age of each row of a window, to build masks with

_FIELDS = 24
_NUMBER = np.dtype("<f4")
_BYTES = (WINDOW + _FIELDS) * _NUMBER.itemsize


class _Field:
    """A named row of the table."""

    def __init__(self, row: int) -> None:
        self.row = WINDOW + row

    def __get__(self, state: "SeriesState", owner: type) -> np.ndarray:
        return state.table[self.row]

    def __set__(self, state: "SeriesState", values: np.ndarray) -> None:
        state.table[self.row] = values


class SeriesState:
    """A table with a column for each series: the window, then one row for each field. All zeros is a new series."""

    nights = _Field(0)  # how many nights have been judged
    level = _Field(1)  # mu: the cost of an ordinary night on the usual host, at present
    level_age = _Field(2)  # nights at this level
    loss = _Field(3)  # the level less the reference: positive while regressed, else zero
    loss_age = _Field(4)  # nights since that loss began

    # Estimated from the window.
    robust_sd = _Field(5)  # from one night to the next; spikes, steps and drift hardly affect it
    slow_mode = _Field(6)  # the highest residual that the series reaches again and again
    fast_mode = _Field(7)  # the lowest

    # Running means.
    residual_variance = _Field(8)  # of r^2
    machine_variance = _Field(9)  # of m^2
    machine_covariance = _Field(10)  # of m * r
    launch_variance = _Field(11)  # of s^2
    launches = _Field(12)  # of n, in a first measurement; zero until a night has had several launches
    usual_device = _Field(13)  # of the log of device time; zero if it was never given
    device_variance = _Field(14)  # of its squared distance from that mean

    # The host. Its loop is kept as a log.
    usual_host = _Field(15)
    host_nights = _Field(16)  # how many nights `usual_host` rests on; zero if no host loop was ever given
    last_host = _Field(17)
    host_variance = _Field(18)  # of h on ordinary nights
    fast_host_nights = _Field(19)  # for how many nights in a row the host has been unusually fast
    host_squares = _Field(20)  # the two `host.Sums`
    host_products = _Field(21)

    steady_nights = _Field(22)  # how many nights have taught `residual_variance` since the level last moved
    suite_size = _Field(23)  # how many series it was last judged among

    def __init__(self, table: np.ndarray) -> None:
        self.table = table

    @property
    def window(self) -> np.ndarray:
        """(W, S): each night's residual against the level of its day: the noise, without known steps or the host."""
        return self.table[:WINDOW]

    def a_night_later(self, level: np.ndarray, residual: np.ndarray) -> Self:
        """Return a copy that is one night older, with tonight's residual at the front of its window."""
        later = type(self)(np.concatenate([residual[None], self.window[:-1], self.table[WINDOW:]], dtype=_NUMBER))
        later.level = level
        later.nights += 1
        later.level_age += 1
        later.loss_age += 1
        return later

    @classmethod
    def blank(cls, size: int) -> Self:
        """Return the state of `size` series that were never seen."""
        return cls(np.zeros((WINDOW + _FIELDS, size), _NUMBER))

    @classmethod
    def from_bytes(cls, stored: Sequence[bytes | None]) -> Self:
        """Read what `to_bytes` wrote. None stands for a new series."""
        numbers = np.frombuffer(b"".join(one or bytes(_BYTES) for one in stored), _NUMBER)
        return cls(numbers.reshape(len(stored), WINDOW + _FIELDS).T.copy())

    def to_bytes(self) -> list[bytes]:
        """Return each series' column, to be stored."""
        return self.table.T.copy().view(f"V{_BYTES}").ravel().tolist()

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.table[:, _columns(index)])

    def __setitem__(self, index: Any, other: Self) -> None:
        self.table[:, _columns(index)] = other.table


def _columns(index: Any) -> Any:
    return [index] if np.isscalar(index) else index
