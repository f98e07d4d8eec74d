"""The outcome of an A/B."""

from typing import Literal

from pipeline.results.base import Document
from pipeline.results.result import Result


class Comparison(Document):
    """Two sides that took turns under one lease. It never enters a baseline."""

    verdict: Literal["faster", "slower", "same", "undecided"]  # of B
    reason: str = ""
    ratio: float | None = None  # B's step time over A's; None where a side did not run
    low: float | None = None  # its 95% interval
    high: float | None = None
    gpu_seconds: float = 0
    a: Result
    b: Result
