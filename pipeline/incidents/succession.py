"""Finds the case that a new one took the place of, so that no edit of the suite makes a loss look like a fresh start.

A case is known by its name and its executor. Both change with a new matrix key, a rename, or the first `[executors]`
table. These are pure functions.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping

from pipeline.globs import table_of
from pipeline.states import Placement
from pipeline.store.successions import KnownCase

_WORD = re.compile(r"[^\s:=]+")  # of a workload or a command; it may be the path of a file


def predecessor(new: KnownCase, gone: list[KnownCase]) -> KnownCase | None:
    """The most alike of the cases that have just left the suite, if one is the same work under another name."""
    table = table_of(new.name)

    def likeness(old: KnownCase) -> tuple[bool, bool, int, bool]:
        shared_params = sum(new.params.get(name) == value for name, value in old.params.items())
        return old.name == new.name, table_of(old.name) == table, shared_params, old.executor == new.executor

    related = [old for old in gone if table_of(old.name) == table or old.runs == new.runs]
    return max(related, key=likeness, default=None)


def after_renames(gone: list[KnownCase], new: list[KnownCase], renamed: Mapping[str, str]) -> list[KnownCase]:
    """Return the cases that have left, each with what it would run now that these files are renamed.

    If its function was renamed too, that is known only where one function of the file has left and one has come.
    """

    def with_new_paths(runs: str) -> str:
        return _WORD.sub(lambda word: renamed.get(posixpath.normpath(word[0]), word[0]), runs)

    now_runs = {old.runs: with_new_paths(old.runs) for old in gone}
    left = {runs for runs, moved in now_runs.items() if moved not in {case.runs for case in new}}
    came = {case.runs for case in new}.difference(now_runs.values())
    for old_path, new_path in renamed.items():
        before = [runs for runs in left if old_path in _paths_in(runs)]
        after = [runs for runs in came if new_path in _paths_in(runs)]
        if len(before) == len(after) == 1:
            now_runs[before[0]] = after[0]
    return [old._replace(runs=now_runs[old.runs]) for old in gone]


def _paths_in(runs: str) -> set[str]:
    return set(map(posixpath.normpath, _WORD.findall(runs)))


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
