"""The documents that GPU stages return. They are plain JSON, so they travel as files and between Airflow tasks."""

from pipeline.results.base import Document, Params, new_id, now
from pipeline.results.comparison import Comparison
from pipeline.results.metrics import METRICS, OUTPUTS, Direction, Metric
from pipeline.results.profile import Profile, ProfileRow
from pipeline.results.result import (
    LOCAL,
    MIN_CHANGE,
    STALE_AFTER,
    Failure,
    Hardware,
    Launch,
    Purpose,
    Result,
    State,
    Telemetry,
    Variant,
    same_outputs,
)
from pipeline.results.software import Software

__all__ = [
    "LOCAL",
    "METRICS",
    "MIN_CHANGE",
    "OUTPUTS",
    "STALE_AFTER",
    "Comparison",
    "Direction",
    "Document",
    "Failure",
    "Hardware",
    "Launch",
    "Metric",
    "Params",
    "Profile",
    "ProfileRow",
    "Purpose",
    "Result",
    "Software",
    "State",
    "Telemetry",
    "Variant",
    "new_id",
    "now",
    "same_outputs",
]
