"""The documents that GPU stages return. They are plain JSON, so they travel as files and between Airflow tasks."""

from pipeline.results.base import Document, Params, new_id, now
from pipeline.results.baseline import Baseline, EarlierPairs
from pipeline.results.comparison import Comparison
from pipeline.results.metrics import MEAN_STEP, METRICS, OUTPUTS, SPEED, Direction, Metric
from pipeline.results.paired import Answer, Estimate, OutputsChange, Pair, PairedChange, PairNoise
from pipeline.results.profile import Profile, ProfileRow
from pipeline.results.result import (
    LOCAL,
    MIN_CHANGE,
    STALE_AFTER,
    Failure,
    Growing,
    Growth,
    Hardware,
    Launch,
    MeasuredAlone,
    Pairing,
    Purpose,
    Repeatability,
    Result,
    State,
    Telemetry,
    Unpaired,
    Variant,
    same_outputs,
)
from pipeline.results.software import Software

__all__ = [
    "LOCAL",
    "MEAN_STEP",
    "METRICS",
    "MIN_CHANGE",
    "OUTPUTS",
    "SPEED",
    "STALE_AFTER",
    "Answer",
    "Baseline",
    "Comparison",
    "Direction",
    "Document",
    "EarlierPairs",
    "Estimate",
    "Failure",
    "Growing",
    "Growth",
    "Hardware",
    "Launch",
    "MeasuredAlone",
    "Metric",
    "OutputsChange",
    "Pair",
    "PairNoise",
    "PairedChange",
    "Pairing",
    "Params",
    "Profile",
    "ProfileRow",
    "Purpose",
    "Repeatability",
    "Result",
    "Software",
    "State",
    "Telemetry",
    "Unpaired",
    "Variant",
    "new_id",
    "now",
    "same_outputs",
]
