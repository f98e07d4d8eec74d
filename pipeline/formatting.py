"""Numbers as people read them, the same in the terminal, the pages and the notifications."""

import math

_SCALES: dict[str, list[tuple[float, str]]] = {
    "s": [(3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")],
}


def quantity(value: float | None, unit: str) -> str:
    """0.0335 s is "33.5 ms"."""
    if value is None or not math.isfinite(value):
        return ""
    size, name = next(((size, name) for size, name in _SCALES.get(unit, []) if abs(value) >= size), (1, unit))
    scaled = value / size
    digits = f"{scaled:,.0f}" if abs(scaled) >= 100 else f"{scaled:.3g}"
    return digits if unit in ("count", "ratio", "") else f"{digits} {name}"


def rough_time(seconds: float) -> str:
    """A time that someone waits for: 0.2 s is "1 s", and 250 s is "4 min"."""
    return f"{max(round(seconds), 1)} s" if seconds < 90 else f"{round(seconds / 60)} min"


def percent(change: float | None, signed: bool = True) -> str:
    """0.082 is "+8.2%". What rounds to zero has no minus sign."""
    if change is None or not math.isfinite(change):
        return ""
    return format(change, "+z.1%" if signed else "z.1%")


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"
