"""A table in the binary form of COPY. Writing millions of numbers as text would take ten times as long."""

import numpy as np
import pandas as pd

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_EPOCH = np.datetime64("2000-01-01", "us")
_NUMBERS = {"f": ">f8", "i": ">i4", "b": "?"}  # double precision, integer, boolean


def encode(frame: pd.DataFrame) -> bytes:
    """Encode a table. Rows whose fields have the same widths are laid out together, in one step of numpy's."""
    if frame.empty:
        return _HEADER + _TRAILER
    values, widths = zip(*(_column(column) for _, column in frame.items()), strict=True)
    width_table = pd.DataFrame(dict(enumerate(widths)))
    layout_of_row = width_table.groupby(list(width_table.columns)).ngroup().to_numpy()
    order = np.argsort(layout_of_row, kind="stable")
    layout_starts = np.flatnonzero(np.diff(layout_of_row[order])) + 1

    blocks = []
    for rows in np.split(order, layout_starts):
        shared_widths = [int(column[rows[0]]) for column in widths]
        blocks.append(_rows(values, shared_widths, rows))
    return b"".join([_HEADER, *blocks, _TRAILER])


def _column(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each value as Postgres keeps it, and its width in bytes: -1 for NULL."""
    if column.dtype.kind == "M":
        values = (column.to_numpy("datetime64[us]") - _EPOCH).astype(">i8")
    elif column.dtype.kind in _NUMBERS:
        values = column.to_numpy().astype(_NUMBERS[column.dtype.kind])
    else:
        codes, distinct = pd.factorize(column)
        texts = [*(text.encode() for text in distinct), b""]
        lengths = [*map(len, texts[:-1]), -1]  # a missing value has the code -1, which takes the last entry
        return np.array(texts)[codes], np.array(lengths, np.int32)[codes]
    return values, np.where(column.isna(), np.int8(-1), np.int8(values.itemsize))


def _rows(values: tuple[np.ndarray, ...], widths: list[int], chosen: np.ndarray) -> memoryview:
    """Encode the chosen rows, which all have these widths: a count of fields, then each field's width and value."""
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
