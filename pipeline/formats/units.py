"""Units as people spell them, brought to the few that series are kept in, and the units that names imply."""

import re
import unicodedata
from typing import NamedTuple

from pipeline.formats.vocabulary import DURATION_WORDS, SPEED_WORDS, THROUGHPUT_WORDS, words
from pipeline.results import METRICS


class Unit(NamedTuple):
    name: str
    scale: float = 1  # a value times this is in `name`
    better: str = ""
    certain: bool = False  # a time or a rate has its direction, whereas more memory may be meant as better


class NameAndUnit(NamedTuple):
    name: str
    unit: str  # as spelled; empty where the name does not say, or could be read in two ways


def _spellings(table: dict[float, str]) -> dict[str, float]:
    return {word: scale for scale, spellings in table.items() for word in spellings.split()}


_SECONDS = _spellings(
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
_PERIODS = _SECONDS | {"day": 86400}
_BYTES = _spellings(
    {1: "b byte", 1e3: "kb kilobyte", 1e6: "mb megabyte", 1e9: "gb gigabyte", 1e12: "tb terabyte"}
    | {2**10: "kib kibibyte", 2**20: "mib mebibyte", 2**30: "gib gibibyte", 2**40: "tib"}
    | {1 / 8: "bit", 1e3 / 8: "kbit", 1e6 / 8: "mbit", 1e9 / 8: "gbit"}
)
_TFLOP = _spellings({1e-12: "flop", 1e-6: "mflop", 1e-3: "gflop", 1: "tflop", 1e3: "pflop"})
_ABBREVIATIONS = {
    "qps": "queries/s",
    "rps": "requests/s",
    "fps": "frames/s",
    "tps": "items/s",
    "ips": "items/s",
    "hz": "items/s",
    "iops": "ops/s",
    "mbps": "mbit/s",
    "gbps": "gbit/s",
    "percent": "%",
} | {f"{work}s": f"{work}/s" for work in _TFLOP}
_NOUNS = {
    "req": "requests",
    "tok": "tokens",
    "it": "iterations",
    "iter": "iterations",
    "op": "ops",
    "img": "images",
    "seq": "sequences",
    "item": "items",
    "": "items",
    "1": "items",
}

# Before "_s", the first kind can only mean "per second". The second kind may as well mean "seconds for one".
_COUNTED = {"tokens", "tok", "toks", "samples", "items", "images", "img", "imgs", "requests", "req", "reqs", "frames"}
_COUNTED |= {"ops", "queries", "sequences", "examples"}
_PERHAPS_COUNTED = {"t", "it", "iter", "token", "sample", "item", "image", "frame", "op", "seq", "msg", "row", "inf"}
# More of these in a second is not better.
_COSTS = {"error", "failure", "fault", "miss", "misses", "drop", "retries", "timeout", "stall", "alloc", "allocation"}
_COSTS |= {"cost", "price", "usd", "dollar", "$", "eur", "joule", "j", "wh", "kwh"}
# These turn a time or a size round: more free memory is better.
_REVERSING = {"free", "available", "saved", "saving", "savings", "headroom", "remaining", "reduction", "uptime"}
_STATISTIC = re.compile(r"mean|median|avg|average|min|minimum|max|std|stddev|stdev|best|p\d+")
_COUNTED_IN_BILLIONS = re.compile(r"(flops|macs|params|parameters)\s*[(\[]b[)\]]$", re.I)  # where B is no byte
_TOO_SHORT_FOR_A_UNIT = ("min", "h", "b")  # at the end of a name, "min" is a minimum


def _scale(word: str, known: dict[str, float]) -> float | None:
    """Look up a unit, in the singular or the plural."""
    singular = word.removesuffix("s") if len(word) > 2 else word
    return known.get(word) or known.get(singular)


def unit_of(spelling: str) -> Unit:
    """Understand a unit. An unknown one stays as it is, with no direction."""
    text = unicodedata.normalize("NFKC", spelling).strip(" .()[]").lower()
    text = re.sub(r"\s*/\s*|[ _-]per[ _-]", "/", _ABBREVIATIONS.get(text, text))
    amount, *divisors = text.split("/")
    if len(divisors) == 1 and (period := _scale(divisors[0], _PERIODS)):
        return _rate(amount, period)
    if seconds := _scale(amount, _SECONDS):
        return Unit("s", seconds, "lower", certain=True)
    if any(_scale(divisor, _PERIODS) for divisor in divisors) and not _is_cost(amount):  # such as tokens/s/GPU
        return Unit(spelling.strip(), 1, "higher", certain=True)
    if size := _scale(amount, _BYTES):
        return Unit("B", size, "lower")
    if divisors in (["op"], ["iter"]):  # allocations, cycles or instructions, which are costs
        return Unit(text, 1, "lower")
    return Unit("%" if text == "%" else spelling.strip())


def _rate(amount: str, period: float) -> Unit:
    if size := _scale(amount, _BYTES):
        return Unit("B/s", size / period, "higher", certain=True)
    if work := _scale(amount, _TFLOP):
        return Unit("TFLOP/s", work / period, "higher", certain=True)
    noun = _NOUNS.get(amount) or _NOUNS.get(amount.removesuffix("s"), amount)
    if _is_cost(amount) or _scale(amount, _SECONDS):  # a time for a time may be work done or time taken
        return Unit(f"{noun}/s", 1 / period)
    return Unit(f"{noun}/s", 1 / period, "higher", certain=True)


def _is_cost(noun: str) -> bool:
    return noun in _COSTS or noun.removesuffix("s") in _COSTS


def unit_in_name(metric: str) -> NameAndUnit:
    """Find the unit that a name implies: "latency (ms)" and "latency_ms" both give ("latency", "ms").

    The unit is taken off the name only where it stands in brackets, or is a time or a size at the very end.
    """
    if _COUNTED_IN_BILLIONS.search(metric):
        return NameAndUnit(metric, "")
    if bracketed := re.fullmatch(r"(.*\S)\s*[(\[]([^()\[\]]+)[)\]]", metric):
        unit = unit_of(bracketed[2])
        if unit.better or unit.name == "%":
            return NameAndUnit(bracketed[1], bracketed[2])
    if metric in METRICS:
        return NameAndUnit(metric, METRICS[metric].unit)

    spelled = _implied_unit(metric)
    suffixed = re.fullmatch(rf"(.+)[ _.-]{re.escape(spelled)}", metric, re.I | re.S)
    if spelled and suffixed and unit_of(spelled).name in ("s", "B"):
        return NameAndUnit(suffixed[1], spelled)
    return NameAndUnit(metric, spelled)


def _implied_unit(metric: str) -> str:
    parts = _words_with_per(metric)
    while len(parts) > 1 and _STATISTIC.fullmatch(parts[-1]) and parts[-2] != "per":  # as in "latency_ms_p99"
        parts.pop()
    if not parts:
        return ""
    return _unit_of_quotient(parts) if "per" in parts[1:-1] else _unit_at_end(parts)


def _words_with_per(metric: str) -> list[str]:
    """Split a name into words. A slash beside a unit of time is "per"; any other only separates, as in "eval/loss"."""
    parts: list[str] = []
    for piece in filter(None, map(words, unicodedata.normalize("NFKC", metric).split("/"))):
        if parts and (_scale(parts[-1], _SECONDS) or _scale(piece[0], _PERIODS)):
            parts.append("per")
        parts += piece
    return parts


def _unit_of_quotient(parts: list[str]) -> str:
    """Read a name with "per" in it, which may be a rate ("tokens_per_hour") or a time ("ms_per_token")."""
    places = [place for place in range(1, len(parts) - 1) if parts[place] == "per"]
    amount, last = parts[places[0] - 1], parts[-1]
    if amount in DURATION_WORDS:
        return last if _scale(last, _SECONDS) else ""
    for place in places:
        if _scale(parts[place + 1], _PERIODS):
            return f"{parts[place - 1]}/{parts[place + 1]}"
    if _scale(amount, _SECONDS):
        return _unit_at_end(parts[: places[0]])
    if parts[-2] == "per":  # as in "tokens_per_gb"
        return ""

    seconds = _scale(last, _SECONDS)
    if seconds and DURATION_WORDS.isdisjoint(parts):
        if amount in _COUNTED or _scale(amount, _TFLOP):  # as in "tokens_per_gpu_sec"
            return f"{amount}/{last}" if seconds >= 1 else ""
        return last if seconds < 1 and SPEED_WORDS.isdisjoint(parts) else ""
    return _unit_at_end(parts)


def _unit_at_end(parts: list[str]) -> str:
    """Read the last word as the unit, unless the words before it make that doubtful."""
    *before, last = parts
    unit = unit_of(last)
    if last in _TOO_SHORT_FOR_A_UNIT or not unit.better:
        return ""
    if not before:
        return last
    if unit.better == "higher":
        return "" if "latency" in before else last  # as in "latency_at_100_qps"

    noun = before[-1]
    is_seconds_or_longer = unit.name == "s" and unit.scale >= 1
    says_duration = not DURATION_WORDS.isdisjoint(before) or "first" in before  # as in "first_token_s"
    if says_duration:
        return last
    if is_seconds_or_longer and (noun in _COUNTED or _scale(noun, _BYTES) or _scale(noun, _TFLOP)):
        return f"{noun}/{last}"
    is_plural = noun.endswith("s") and not noun.endswith("ss")
    if is_seconds_or_longer and (is_plural or noun in _PERHAPS_COUNTED):
        return ""
    if before == [noun] and noun in _COUNTED:  # as in "tokens_ms"
        return ""
    return last if SPEED_WORDS.isdisjoint(before) else ""


def stated_direction(name: str) -> str:
    """Find "higher is better" or the like in a name."""
    if said := re.search(r"\b(?:(higher|bigger|more)|lower|smaller|less) is better", name, re.I):
        return "higher" if said[1] else "lower"
    return ""


def direction_of_score(metric: str) -> str:
    """Give the direction of the few quantities that have no unit and can only be read in one way."""
    last = (words(metric) or [""])[-1]
    if last in ("speedup", "accuracy", "mfu"):
        return "higher"
    return "lower" if last in ("loss", "perplexity", "rmse") else ""


def direction_of_speed(metric: str) -> str:
    """Give the direction of a name that plainly calls itself a time or a throughput, whatever its unit is."""
    parts = words(metric)
    if direction_of_score(metric) or "score" in parts or not _REVERSING.isdisjoint(parts):
        return ""
    if DURATION_WORDS.isdisjoint(parts):
        return "" if THROUGHPUT_WORDS.isdisjoint(parts) else "higher"
    return "lower" if SPEED_WORDS.isdisjoint(parts) else ""


def may_be_reversed(metric: str, unit: Unit) -> bool:
    """Say whether a time or a size of this name may be one of which more is better."""
    is_rate_as_size = unit.name == "B" and direction_of_speed(metric) == "higher"  # as in "bandwidth (GB)"
    return is_rate_as_size or not _REVERSING.isdisjoint(words(metric))
