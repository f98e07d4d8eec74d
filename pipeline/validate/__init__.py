"""The gate. Great Expectations reads the store's views itself, and verdicts are read from its results."""

from pipeline.validate.gate import Gate, Raised
from pipeline.validate.suites import check_own, check_quality, check_regressions

__all__ = ["Gate", "Raised", "check_own", "check_quality", "check_regressions"]
