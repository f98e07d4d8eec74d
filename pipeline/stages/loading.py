"""The load stage: results into the store. They count for nothing until the validate stage has seen them."""

from collections.abc import Iterable

from pipeline.results import Result
from pipeline.store import connect, results


def load(measured: Iterable[Result]) -> int:
    """Store the results that are not stored yet, and count them."""
    with connect() as db:
        return results.load(db, measured)
