"""The gate. Great Expectations reads the store's views itself, and verdicts are read from its results."""

from pipeline.validate import importing

with importing.quickly():
    from pipeline.validate.gate import ExpectationError, Gate
    from pipeline.validate.suites import check_own, check_quality, check_regressions

__all__ = ["ExpectationError", "Gate", "check_own", "check_quality", "check_regressions"]
