"""The part of the plan stage that finds out which new cases take the place of those that have left the suite."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pipeline import snapshots
from pipeline.errors import SetupError
from pipeline.globs import table_of
from pipeline.incidents import succession
from pipeline.masking import mask_params, mask_text
from pipeline.results.software import Snapshot
from pipeline.stages import artifacts
from pipeline.states import Placement
from pipeline.store import Database, runs, successions
from pipeline.store.successions import KnownCase
from pipeline.suite import Case, Suite


def find(db: Database, suite: Suite, tip: Snapshot | None) -> dict[Placement, Placement]:
    """For each case that is new in the suite, the one that it replaces among those that have just left."""
    planned, present = successions.planned(db), suite.placed()
    names = _names_of(suite, planned)
    left = [one for one, its_suite in planned.items() if its_suite in names and one not in present]
    new = [_as_known(case) for placement, case in present.items() if placement not in planned]
    # Only a trial has any of these. A night has moved such a case to its new name by now.
    declared = {
        placement: (old_name, case.executor.name)
        for placement, case in present.items()
        for old_name in case.previous_names
        if (old_name, case.executor.name) in planned
    }
    if not left or not new:
        return declared

    gone = [successions.last_known(db, placement) for placement in left]
    if not all(succession.predecessor(case, gone) for case in new):
        gone = succession.after_renames(gone, new, _renamed_files(suite, gone, tip))
    found = {case.placement: old.placement for case in new if (old := succession.predecessor(case, gone))}
    return found | declared


def _as_known(case: Case) -> KnownCase:
    runs_what = case.workload or " ".join(map(mask_text, case.command))
    return KnownCase(case.name, case.executor.name, runs_what, mask_params(case.params))


def _renamed_files(suite: Suite, gone: list[KnownCase], tip: Snapshot | None) -> dict[str, str]:
    """The files that were renamed since these cases last ran, with their paths as the suite file has them."""
    by_tree = {files.tree: files for old in gone if old.software and (files := old.software.used_files)}
    if not by_tree or not suite.path:
        return {}
    artifacts.fetch_snapshots(suite, [old.software for old in gone])
    renamed = {}
    for earlier in by_tree.values():
        with suppress(SetupError):  # Without the snapshot, the case's first verdict asks for `previous_names`.
            tip = tip or snapshots.record(suite.path.parent)
            for old_path, new_path in snapshots.renamed_files(earlier, tip).items():
                old_path = posixpath.relpath(old_path, earlier.suite_folder)
                renamed[old_path] = posixpath.relpath(new_path, tip.suite_folder)
    return renamed


def _names_of(suite: Suite, planned: Mapping[Placement, str | None]) -> set[str]:
    """Return the suite's name in the store, which is its path, and on its first night there those that it has left.

    A repository may be moved or cloned anew, and some CI runners do that every night. The earlier file had the same
    name and one of the same tables, and is gone.
    """
    name = runs.suite_name(suite)
    if name in planned.values():
        return {name}
    tables = set(map(_table_and_executor, suite.placed()))
    alike = {Path(other) for placement, other in planned.items() if other and _table_and_executor(placement) in tables}
    gone = {path for path in alike if not os.path.exists(path)}  # noqa: PTH110 (Path.exists raises without permission)
    return {name, *(str(path) for path in gone if path.name == Path(name).name)}


def _table_and_executor(placement: Placement) -> Placement:
    name, executor = placement
    return table_of(name), executor
