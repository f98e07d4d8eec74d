"""A table in the binary form of COPY. Spelling millions of numbers as text would take ten times as long."""

import numpy as np
import pandas as pd

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_EPOCH = np.datetime64("2000-01-01", "us")
_NUMBERS = {"f": ">f8", "i": ">i4", "b": "?"}  # double precision, integer, boolean


def encode(frame: pd.DataFrame) -> bytes:
    """Rows whose fields have the same widths are laid out together, in one step."""
    values, widths = zip(*(_column(column) for _, column in frame.items()), strict=True)
    alike = pd.DataFrame(dict(enumerate(widths))).groupby(list(range(len(widths)))).ngroup().to_numpy()
    order = np.argsort(alike, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(alike[order])) + 1) if len(frame) else []
    return b"".join(
        [_HEADER, *(_rows(values, [int(each[part[0]]) for each in widths], part) for part in parts), _TRAILER]
    )


def _column(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each value as Postgres keeps it, and its width in bytes: -1 for NULL."""
    if column.dtype.kind == "M":
        values = (column.to_numpy("datetime64[us]") - _EPOCH).astype(">i8")
    elif column.dtype.kind in _NUMBERS:
        values = column.to_numpy().astype(_NUMBERS[column.dtype.kind])
    else:
        codes, distinct = pd.factorize(column)
        texts = [*(text.encode() for text in distinct), b""]
        return np.array(texts)[codes], np.array([*map(len, texts[:-1]), -1], np.int32)[codes]
    return values, np.where(column.isna(), np.int8(-1), np.int8(values.itemsize))


def _rows(values: tuple[np.ndarray, ...], widths: list[int], chosen: np.ndarray) -> memoryview:
    layout = [("count", ">i2")]
    for place, (column, width) in enumerate(zip(values, widths, strict=True)):
        layout.append((f"width{place}", ">i4"))
        if width > 0:
            layout.append((f"value{place}", f"S{width}" if column.dtype.kind == "S" else column.dtype.str))
    rows = np.empty(len(chosen), layout)
    rows["count"] = len(values)
    for place, (column, width) in enumerate(zip(values, widths, strict=True)):
        rows[f"width{place}"] = width
        if width > 0:
            rows[f"value{place}"] = column[chosen]
    return rows.view(np.uint8).data
