"""Finds the case that a new one took the place of, so that no edit of the suite makes a loss look like a fresh start.

A case is known by its name and its executor. Both change with a new matrix key, a rename, or the first `[executors]`
table. These are pure functions.
"""

from collections.abc import Iterator, Mapping

from pipeline.states import Placement
from pipeline.store.successions import KnownCase


def predecessor(new: KnownCase, gone: list[KnownCase]) -> KnownCase | None:
    """The most alike of the cases that have just left the suite, if one is the same work under another name."""

    def likeness(old: KnownCase) -> tuple[bool, bool, int, bool]:
        shared_params = sum(new.params.get(name) == value for name, value in old.params.items())
        return old.name == new.name, _table(old) == _table(new), shared_params, old.executor == new.executor

    related = [old for old in gone if _table(old) == _table(new) or old.runs == new.runs]
    return max(related, key=likeness, default=None)


def ancestors(placement: Placement, predecessors: Mapping[Placement, Placement]) -> Iterator[Placement]:
    """Yield the cases that this one follows, the latest first."""
    seen = {placement}  # a case may have come back under its first name
    while (older := predecessors.get(placement)) and older not in seen:
        seen.add(older)
        yield (placement := older)


def heirs(predecessors: Mapping[Placement, Placement]) -> dict[Placement, list[Placement]]:
    """The cases that follow each case, directly or not."""
    found: dict[Placement, list[Placement]] = {}
    for placement in predecessors:
        for older in ancestors(placement, predecessors):
            found.setdefault(older, []).append(placement)
    return found


def _table(case: KnownCase) -> str:
    """The name of its table in the suite file, which all cases of a matrix share."""
    return case.name.partition("[")[0]
