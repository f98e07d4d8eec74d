"""Tunings and their trials."""

from dataclasses import dataclass
from datetime import datetime

from pipeline.results import Params
from pipeline.store.database import Database


@dataclass(frozen=True)
class Tuning:
    tuning: str
    case_name: str
    executor: str
    hardware: str | None
    incident: int | None
    time: datetime
    state: str  # waiting, promoted, retired or no winner
    reason: str | None
    retired_why: str | None
    tuned: Params | None  # where the winner differs from the default
    adoption: str | None
    gain: float | None
    verified: bool | None
    gpu_seconds: float | None


@dataclass(frozen=True)
class Trial:
    trial: int
    params: Params
    state: str
    reason: str
    step_time: float | None
    peak_memory: float | None
    winner: bool


def listed(db: Database, **equal: object) -> list[Tuning]:
    """The tunings whose columns have these values, newest first."""
    conditions = " AND ".join(f"{column} = %({column})s" for column in equal)
    return db.records(
        Tuning,
        f"""
        SELECT tuning, case_name, executor, hardware, incident, time, state, reason, retired_why, tuned, adoption, gain,
               verified, gpu_seconds
        FROM tunings WHERE {conditions} ORDER BY time DESC
        """,
        **equal,
    )


def trials(db: Database, tuning: str) -> list[Trial]:
    return db.records(
        Trial,
        """
        SELECT trial, params, state, reason, step_time, peak_memory, winner FROM tuning_trials
        WHERE tuning = %(tuning)s ORDER BY trial
        """,
        tuning=tuning,
    )
