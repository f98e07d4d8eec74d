"""What a winner's gain is, and what it means for the loss that the tuning was asked to win back."""

import json
import math

from pipeline.results import Comparison, Params, Result
from pipeline.tune.documents import Recovery, Trial, Tuning

LITTLE, MOST = 0.25, 0.75  # of the loss


def spelled(tuned: Params) -> str:
    words = [f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in tuned.items()]
    return ", ".join(words) or "the default"


def gain_in(duel: Comparison, items: float, surely: bool = False) -> float | None:
    """B's throughput over A's, less one, where its step does `items` times as much. `surely`: the least it may be."""
    ratio = duel.high if surely else duel.ratio
    if not ratio or not duel.a.state == duel.b.state == "ok":
        return None
    return items / ratio - 1


def recovery(tuning: Tuning, good: Result, gain_then: float | None, history: list[Trial]) -> Recovery:
    """Only what the winner gains today beyond what it gained before the loss is won back.

    Where `gain_then` could not be measured, earlier trials of the winner and the default stand in for it.
    """
    if not tuning.promoted or tuning.gain is None:
        return "not_recovered"
    before, after = good.value("step_time"), tuning.default_step_time
    if not before or not after or after <= before:
        return "unknown"
    if gain_then is None:
        winner = next((t for t in reversed(history) if t.params == tuning.best and t.throughput), None)
        default = next((t for t in reversed(history) if t.params == tuning.default and t.throughput), None)
        # Nearer to today's speed than to the good night's, those trials were made after the loss.
        if not (winner and default and (default.step_time or math.inf) ** 2 < before * after):
            return "unknown"
        gain_then = (winner.throughput or 0) / (default.throughput or 1) - 1
    share = math.log((1 + tuning.gain) / (1 + max(gain_then, 0))) / math.log(after / before)
    if share >= MOST:
        return "recovered"
    return "always_faster" if share < LITTLE and gain_then > tuning.gain / 2 else "partly_recovered"
