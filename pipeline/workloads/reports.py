"""The metrics and exports that are the same on every framework."""

import json
import statistics
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..worker.contract import Reading
from .params import Generate, Moe, Pretrain


def write(path: str, text: str, mode: str = "w") -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open(mode, encoding="utf-8") as file:
        file.write(text)


def generation(params: Generate, seconds: list[float], first_token: list[float]) -> dict[str, Reading]:
    """`first_token` holds the seconds that steps took to their first token."""
    latency, first = statistics.median(seconds), statistics.median(first_token)
    queries = params.batch_size / statistics.fmean(seconds)
    # Those that restate the step time are not judged, or one slow-down would be several alarms.
    readings = {
        "latency": Reading(latency, "s"),
        "queries_per_second": Reading(queries, "items/s"),
        "tokens_per_second": Reading(queries * params.new_tokens, "items/s"),
        "time_to_first_token": Reading(first, "s", "lower"),
    }
    if params.new_tokens > 1:
        readings["time_between_tokens"] = Reading((latency - first) / (params.new_tokens - 1), "s")
    return readings


def export_moe(params: Moe, kernel: str, seconds: list[float]) -> dict[str, Reading]:
    """Add the launch's line to `params.export`, if there is one. `kernel` is "vLLM" or "torch"."""
    if params.export:
        sizes = (len(seconds), params.batch_size, params.seq_len, params.hidden, params.intermediate, params.experts)
        attention = {"eager": "eager", "flash": "flash_attention_2"}[params.attention]
        cells = ("MiniCPM", params.scope, kernel, *sizes, f"{1000 * sum(seconds):.4f}", attention)
        write(params.export, ",".join(map(str, cells)) + "\n", "a")
    return {}


def pretraining(params: Pretrain, seconds: list[float], losses: list[float], step: int) -> dict[str, Reading]:
    """Also writes the DLLogger file. `losses` ends with those of the timed steps, the last of which was `step`."""
    speed = params.batch_size / statistics.fmean(seconds)
    if params.dllogger:
        elapsed, began = 0.0, time.time() - sum(seconds)
        lines = [_dllogger_line(began, 0, "PARAMETER", vars(params))]
        for at, (took, loss) in enumerate(zip(seconds, losses[-len(seconds) :], strict=True), step - len(seconds) + 1):
            elapsed += took
            data = {"loss": loss, "learning_rate": params.rate(at), "sequences_per_second": params.batch_size / took}
            lines.append(_dllogger_line(began, elapsed, [(at - 1) // params.BATCHES_AN_EPOCH, at], data))
        summary = {"training_sequences_per_second": speed, "final_loss": losses[-1], "raw_train_time": elapsed}
        write(params.dllogger, "".join([*lines, _dllogger_line(began, elapsed, [], summary)]))
    return {
        "sequences_per_second": Reading(speed, "items/s"),
        "loss": Reading(losses[-1], "ratio"),
        "learning_rate": Reading(params.rate(step), "ratio"),
    }


def _dllogger_line(began: float, elapsed: float, step: object, data: dict[str, Any]) -> str:
    moment = datetime.fromtimestamp(began + elapsed, UTC)
    times = {"timestamp": moment.timestamp(), "datetime": moment.replace(tzinfo=None), "elapsedtime": elapsed}
    record = {key: str(value) for key, value in times.items()} | {"type": "LOG", "step": step, "data": data}
    return f"DLLL {json.dumps(record)}\n"
