"""A table in the binary form of COPY. Spelling millions of numbers as text would take ten times as long."""

import numpy as np
import pandas as pd

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_EPOCH = np.datetime64("2000-01-01", "us")
_NUMBERS = {"f": ">f8", "i": ">i4", "b": "?"}  # double precision, integer, boolean


def encode(frame: pd.DataFrame) -> bytes:
    """Rows that are alike in their texts and NULLs have one width, so a text column should hold few values."""
    shape = pd.DataFrame({name: c.isna() if c.dtype.kind in "fibM" else c for name, c in frame.items()})
    alike = shape.groupby(list(shape), dropna=False, observed=True, sort=False).ngroup()
    return b"".join([_HEADER, *(_rows(part) for _, part in frame.groupby(alike.to_numpy())), _TRAILER])


def _rows(frame: pd.DataFrame) -> bytes:
    fields: list[np.ndarray] = [np.array(frame.shape[1], ">i2")]
    for _, column in frame.items():
        if pd.isna(column.iloc[0]):
            fields.append(np.array(-1, ">i4"))
        elif (values := _values(column)) is None:
            fields.append(np.array(0, ">i4"))
        else:
            fields += [np.array(values.itemsize, ">i4"), values]
    rows = np.empty(len(frame), [(str(place), field.dtype) for place, field in enumerate(fields)])
    for place, field in enumerate(fields):
        rows[str(place)] = field
    return rows.tobytes()


def _values(column: pd.Series) -> np.ndarray | None:
    if column.dtype.kind == "M":
        return (column.to_numpy("datetime64[us]") - _EPOCH).astype(">i8")
    if column.dtype.kind in _NUMBERS:
        return column.to_numpy().astype(_NUMBERS[column.dtype.kind])
    return np.array(text.encode()) if (text := column.iloc[0]) else None
