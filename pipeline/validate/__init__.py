"""The gate. Great Expectations reads the store's views itself, and verdicts are read from its results."""

import gc

from pipeline.validate.gate import ExpectationError, Gate
from pipeline.validate.suites import check_own, check_quality, check_regressions

__all__ = ["ExpectationError", "Gate", "check_own", "check_quality", "check_regressions"]

# Importing Great Expectations makes some 270,000 objects that live as long as the process. Without this, the
# garbage collector walks through them all again while a night's results are judged.
gc.freeze()
