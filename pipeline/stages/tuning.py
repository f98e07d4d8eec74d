"""The tune stage: one search, on a GPU. It touches no database; `incidents.variants.record` keeps what it returns."""

from pipeline.executors import dispatch
from pipeline.stages import artifacts
from pipeline.suite import Suite
from pipeline.tune import Tuning, session


def tune(suite: Suite, request: session.TuneRequest) -> Tuning:
    """Run the search, and return it with its logs uploaded."""
    if request.good:
        artifacts.fetch_snapshots(suite, [request.good.software])
    return artifacts.keep(suite, dispatch.tune(request))
