"""Units as people spell them, brought to the few that series are kept in."""

import re
import unicodedata
from typing import NamedTuple

from pipeline.results import METRICS


class Unit(NamedTuple):
    name: str
    scale: float = 1
    better: str = ""
    certain: bool = False  # a time or a rate has its direction; more memory may be meant as better


def _spellings(table: dict[float, str]) -> dict[str, float]:
    return {word: scale for scale, words in table.items() for word in words.split()}


_TIMES = _spellings(
    {
        1e-12: "ps picosecond",
        1e-9: "ns nsec nanosecond",
        1e-6: "us μs usec microsecond",
        1e-3: "ms msec millis millisecond",
        1: "s sec second",
        60: "min minute",
        3600: "h hr hour",
    }
)
_SIZES = _spellings(
    {1: "b byte", 1e3: "kb kilobyte", 1e6: "mb megabyte", 1e9: "gb gigabyte", 1e12: "tb terabyte"}
    | {2**10: "kib kibibyte", 2**20: "mib mebibyte", 2**30: "gib gibibyte", 2**40: "tib"}
    | {1 / 8: "bit", 1e3 / 8: "kbit", 1e6 / 8: "mbit", 1e9 / 8: "gbit"}
)
_WORK = _spellings({1e-12: "flop", 1e-6: "mflop", 1e-3: "gflop", 1: "tflop", 1e3: "pflop"})
_SHORT = {"qps": "queries/s", "rps": "requests/s", "fps": "frames/s", "tps": "items/s", "ips": "items/s"}
_SHORT |= {"hz": "items/s", "iops": "ops/s", "mbps": "mbit/s", "gbps": "gbit/s", "percent": "%"}
_SHORT |= {f"{work}s": f"{work}/s" for work in _WORK}
_NOUNS = {"req": "requests", "tok": "tokens", "it": "iterations", "iter": "iterations", "op": "ops", "img": "images"}
_NOUNS |= {"seq": "sequences", "item": "items", "": "items", "1": "items"}


def _among(word: str, known: dict[str, float]) -> float | None:
    return known.get(word) or (known.get(word.removesuffix("s")) if len(word) > 2 else None)


def unit_of(spelling: str) -> Unit:
    """An unknown unit stays as it is, with no direction."""
    text = unicodedata.normalize("NFKC", spelling).strip(" .()[]").lower()
    text = re.sub(r"\s*/\s*|[ _]per[ _]", "/", _SHORT.get(text, text))
    top, slash, bottom = text.partition("/")
    if slash and (period := _among(bottom, _TIMES)):
        if size := _among(top, _SIZES):
            return Unit("B/s", size / period, "higher", True)
        if work := _among(top, _WORK):
            return Unit("TFLOP/s", work / period, "higher", True)
        return Unit(f"{_NOUNS.get(top) or _NOUNS.get(top.removesuffix('s'), top)}/s", 1 / period, "higher", True)
    if time := _among(top, _TIMES):
        return Unit("s", time, "lower", True)
    if size := _among(top, _SIZES):
        return Unit("B", size, "lower")
    if bottom in ("op", "iter"):  # allocations, cycles or instructions: a cost
        return Unit(text, 1, "lower")
    return Unit("%" if text == "%" else spelling.strip())


def unit_in_name(metric: str) -> tuple[str, str]:
    """The name less its unit, and that unit: "latency (ms)" and "latency_ms" give ("latency", "ms")."""
    if bracketed := re.fullmatch(r"(.*\S)\s*[(\[]([^()\[\]]+)[)\]]", metric):
        unit = unit_of(bracketed[2])
        if unit.better or unit.name == "%":
            return bracketed[1], bracketed[2]
    if metric in METRICS:
        return metric, METRICS[metric].unit
    if rate := re.search(r"([a-z]+)(/|[ _]per[ _]|_(?=s$|sec$))(s|sec|second|min|minute)$", metric, re.I):
        counted = rate[1].lower()
        if rate[2] != "_" or counted in ("tokens", "tok", "samples", "items", "images", "requests", "req", *_SIZES):
            return metric, f"{rate[1]}/{rate[3]}"
    name, last = re.fullmatch(r"(?:(.*)[ _.-])?(.*)", metric, re.S).groups("")  # type: ignore[union-attr]
    if last.lower() in ("min", "h", "b") or not (unit := unit_of(last)).better:  # "latency_min" is a minimum
        return metric, ""
    return name if name and unit.name in ("s", "B") else metric, last


def direction_in_name(name: str) -> str:
    if said := re.search(r"\b(?:(higher|bigger|more)|lower|smaller|less) is better", name, re.I):
        return "higher" if said[1] else "lower"
    return ""
