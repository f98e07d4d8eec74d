"""Hugging Face Trainer: `all_results.json` and its like, `trainer_state.json`, or what it prints at the end."""

import math
import re
from collections.abc import Iterator
from typing import Any

from pipeline.formats.model import SHOWN, Hints, Row
from pipeline.formats.source import Source

_SPEED = re.compile(r"(?P<split>\w+)_(?P<counted>samples|steps|tokens)_per_second")
_PRINTED_ENTRY = re.compile(r"'(\w+)': '?([-+.\w]+)'?[,}]")
_TABLE_TITLE = re.compile(r"\*{5} \w+ metrics \*{5}")
_TABLE_ENTRY = re.compile(r"(\w+) += +(\S+)\s*$")
_STATE_SETTINGS = ("train_batch_size", "max_steps")


def recognises(source: Source) -> bool:
    if source.documents:
        first = source.documents[0]
        return source.holds("log_history") or (isinstance(first, dict) and bool(_splits(first)))
    return b"_samples_per_second" in source.data and any(map(_splits, _printed(source.lines)))


def rows(source: Source, hints: Hints) -> Iterator[Row]:
    for document in source.records or _printed(source.lines):
        settings = {key: document.get(key) for key in _STATE_SETTINGS}
        for record in document.get("log_history", [document]):
            for split in _splits(record):
                yield from _metrics(record, split, settings)


def _splits(record: dict[str, Any]) -> list[str]:
    """List the passes that a record times, such as "train" and "eval"."""
    timed = [key.removesuffix("_runtime") for key in record if key.endswith("_runtime")]
    return [split for split in timed if f"{split}_samples_per_second" in record]


def _metrics(record: dict[str, Any], split: str, settings: dict[str, Any]) -> Iterator[Row]:
    # A runtime means something only for a given amount of work.
    settings = settings | {f"{split}_size": record.get(f"{split}_samples")}
    if split == "train" and "epoch" in record:
        settings["epochs"] = round(float(record["epoch"]), 2)
    loss = record.get(f"{split}_loss")
    fault = "its loss is not finite" if loss is not None and not math.isfinite(float(loss)) else ""

    for key, value in record.items():
        speed = _SPEED.fullmatch(key)
        # Rates are rounded to three decimals, so that of very slow steps may be written as zero.
        if speed and speed["split"] == split and (speed["counted"] != "steps" or float(value)):
            yield Row(key, value, f"{speed['counted']}/s", fault=fault, settings=settings)
    yield Row(f"{split}_runtime", _seconds(record[f"{split}_runtime"]), "s", fault=fault, settings=settings)
    if loss is not None:
        yield Row(f"{split}_loss", loss, better=SHOWN, fault=fault, settings=settings)


def _seconds(runtime: Any) -> float:
    """Read a number of seconds, or the printed table's "2:09:21.61"."""
    parts = reversed(str(runtime).split(":"))
    return sum(float(part) * 60**place for place, part in enumerate(parts))


def _printed(lines: list[str]) -> list[dict[str, Any]]:
    """Read the dicts that the progress bar prints, and the tables of `log_metrics`. A table stands for its dict."""
    dicts = [dict(_PRINTED_ENTRY.findall(line)) for line in lines if "_samples_per_second':" in line]
    tables: list[dict[str, Any]] = []
    in_table = False
    for line in filter(str.strip, lines):
        if _TABLE_TITLE.search(line):
            tables.append({})
            in_table = True
        elif in_table and (entry := _TABLE_ENTRY.search(line)):
            tables[-1][entry[1]] = entry[2]
        else:
            in_table = False
    in_tables = {split for table in tables for split in _splits(table)}
    return [record for record in dicts if in_tables.isdisjoint(_splits(record))] + tables
