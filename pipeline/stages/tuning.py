"""The tune stage: one search, on a GPU. It touches no database; `incidents.variants.record` keeps what it returns."""

from pipeline.stages import artifacts
from pipeline.suite import Suite
from pipeline.tune import Tuning, session


def tune(suite: Suite, request: session.TuneRequest) -> Tuning:
    """Run the search, and return it with its logs uploaded."""
    return artifacts.keep(suite, session.tune(request))
