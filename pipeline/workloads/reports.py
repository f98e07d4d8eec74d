"""The metrics and exports that are the same on every framework. `seconds` always holds those of the timed steps."""

import json
import statistics
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..worker.contract import Reading
from .params import Generate, Moe, Pretrain


class TrainingLog(NamedTuple):
    """What a launch of `pretrain` has seen."""

    losses: list[float]  # Of all its steps, the warm-up included.
    last_step: int  # Counted from 1, and on from any checkpoint.
    steps_per_epoch: float
    data_wait: float  # The mean seconds that a timed step waited for its batch, on the rank that waited longest.


def generation(params: Generate, seconds: list[float], first_token_seconds: list[float]) -> dict[str, Reading]:
    """Return the metrics of `generate`. `first_token_seconds` covers all steps, the warm-up included."""
    latency = statistics.median(seconds)
    time_to_first_token = statistics.median(first_token_seconds[-len(seconds) :])
    queries_per_second = params.batch_size / statistics.fmean(seconds)
    # Metrics that restate the step time are not judged, or one slow-down would raise several alarms.
    readings = {
        "latency": Reading(latency, "s"),
        "queries_per_second": Reading(queries_per_second, "items/s"),
        "tokens_per_second": Reading(queries_per_second * params.new_tokens, "items/s"),
        "time_to_first_token": Reading(time_to_first_token, "s", "lower"),
    }
    if params.new_tokens > 1:
        readings["time_between_tokens"] = Reading((latency - time_to_first_token) / (params.new_tokens - 1), "s")
    return readings


def write_texts(path: str, texts: Iterable[str]) -> None:
    """Write the generated texts, one after another."""
    _write_lines(path, texts)


def export_moe(params: Moe, kernel: Literal["vLLM", "torch"], seconds: list[float]) -> dict[str, Reading]:
    """Add the launch's line to the file `params.export`, if there is one. `moe` has no metrics of its own."""
    if params.export:
        cells = (
            "MiniCPM",
            params.scope,
            kernel,
            len(seconds),
            params.batch_size,
            params.seq_len,
            params.hidden,
            params.intermediate,
            params.experts,
            f"{1000 * sum(seconds):.4f}",
            "flash_attention_2" if params.attention == "flash" else "eager",
        )
        _write_lines(params.export, [",".join(map(str, cells))], mode="a")
    return {}


def pretraining(params: Pretrain, seconds: list[float], log: TrainingLog) -> dict[str, Reading]:
    """Return the metrics of `pretrain`, and write the DLLogger file if there is one."""
    sequences_per_second = params.batch_size / statistics.fmean(seconds)
    if params.dllogger:
        _write_lines(params.dllogger, _dllogger_lines(params, seconds, log, sequences_per_second))
    return {
        "sequences_per_second": Reading(sequences_per_second, "items/s"),
        "loss": Reading(log.losses[-1], "ratio"),
        "learning_rate": Reading(params.learning_rate_at(log.last_step), "ratio"),
        # It is a part of the step time, which is judged already.
        "data_wait_time": Reading(log.data_wait, "s"),
    }


def _dllogger_lines(params: Pretrain, seconds: list[float], log: TrainingLog, sequences_per_second: float) -> list[str]:
    """Make a line for the parameters, one for each timed step, and one for the summary."""
    began = time.time() - sum(seconds)
    elapsed = 0.0
    lines = [_dllogger_line(began, elapsed, "PARAMETER", vars(params))]

    timed_steps = range(log.last_step - len(seconds) + 1, log.last_step + 1)
    timed_losses = log.losses[-len(seconds) :]
    for step, step_seconds, loss in zip(timed_steps, seconds, timed_losses, strict=True):
        elapsed += step_seconds
        epoch = int((step - 1) // log.steps_per_epoch)
        data = {
            "loss": loss,
            "learning_rate": params.learning_rate_at(step),
            "sequences_per_second": params.batch_size / step_seconds,
        }
        lines.append(_dllogger_line(began, elapsed, [epoch, step], data))

    summary = {
        "training_sequences_per_second": sequences_per_second,
        "final_loss": log.losses[-1],
        "raw_train_time": elapsed,
    }
    return [*lines, _dllogger_line(began, elapsed, [], summary)]


def _dllogger_line(began: float, elapsed: float, step: object, data: dict[str, Any]) -> str:
    moment = datetime.fromtimestamp(began + elapsed, UTC)
    record = {
        # DLLogger writes its three times as text.
        "timestamp": str(moment.timestamp()),
        "datetime": str(moment.replace(tzinfo=None)),
        "elapsedtime": str(elapsed),
        "type": "LOG",
        "step": step,
        "data": data,
    }
    return f"DLLL {json.dumps(record)}"


def _write_lines(path: str, lines: Iterable[str], mode: Literal["w", "a"] = "w") -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open(mode, encoding="utf-8") as file:
        file.write("".join(f"{line}\n" for line in lines))
