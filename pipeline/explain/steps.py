"""Puts all that lies between a good software and a bad one in a row, for a bisection to walk."""

import logging
import os
from collections.abc import Iterator
from typing import NamedTuple

from pipeline import snapshots
from pipeline.environments import builder
from pipeline.environments.requirements import included_files
from pipeline.environments.source import Repository
from pipeline.errors import InputError, SetupError
from pipeline.explain import changes
from pipeline.explain.documents import REPOSITORY, Change, Culprit
from pipeline.gpus.discovery import gpu_count
from pipeline.launchers.side import Side
from pipeline.restoring import cases, versions
from pipeline.results import Params, Software
from pipeline.results.software import Snapshot
from pipeline.snapshots import Commit, StepKind
from pipeline.suite import Case

log = logging.getLogger(__name__)

_MOST_FILES = 100  # of one commit, in a culprit


class Step(NamedTuple):
    """One change, and the side that has it and all those before it."""

    change: Culprit
    side: Side


def between_software(case: Case, tuned: Params, good: Software, bad: Software) -> list[Step]:
    """The environment comes first, then the user's files, then the case.

    Packages are removed last, so that few states on the way lack something that they need.
    """
    differences = changes.software_changes(good, bad)
    new_image = [each for each in differences if each.kind == "image"]
    if new_image:  # It cannot be taken apart, so it brings its Python and its packages with it.
        differences = changes.software_changes(changes.with_change(good, bad, new_image[0]), bad)
    of_environment = [each for each in differences if each.kind in ("python", "package") and each.after]
    of_source = [each for each in differences if each.kind == "revision" and each.name != REPOSITORY]
    of_case = [each for each in differences if each.kind in ("case", "variable")]
    removals = [each for each in differences if each.kind == "package" and not each.after]

    row = _Row(case, tuned, good, bad)
    file_steps = []
    if row.has_files and good.files and bad.files:
        file_steps = snapshots.bisection_steps(good.files, bad.files, case.root)
    pinning = _commit_that_pinned(case, file_steps)
    for change in new_image:
        row.add_image(change)
    # A new package comes before the new versions of others, which may need it.
    for change in sorted(of_environment, key=lambda each: (each.kind == "package", bool(each.before))):
        row.add_part(change, pinning if change.kind == "package" else None)
    for change in of_source:
        row.add_source(change)
    for step in file_steps:
        row.add_files(step)
    for change in of_case:
        row.add_part(change)
    for change in removals:
        row.add_part(change, pinning)
    return row.steps


class _Row:
    """The steps so far, and the software that has all of them."""

    def __init__(self, case: Case, tuned: Params, good: Software, bad: Software) -> None:
        self.steps: list[Step] = []
        self.has_files = bool(good.used_files or bad.used_files)
        self._case, self._tuned, self._bad = case, tuned, bad
        self._state = good
        if good.definition:
            self._state = good.but(definition=good.definition.but(uses_files=self.has_files))

    def _add(self, culprit: Culprit, state: Software) -> None:
        self._state = state
        self.steps.append(Step(culprit, Side(self._case, self._tuned, state)))

    def add_part(self, change: Change, commit: Commit | None = None) -> None:
        """Add a package, a variable or a line of the case, unless an earlier step has brought it."""
        state = changes.with_change(self._state, self._bad, change)
        if state != self._state:
            self._add(Culprit(**dict(change)).but(**_about(commit) if commit else {}), state)

    def add_image(self, change: Change) -> None:
        state = changes.with_change(self._state, self._bad, change)
        inside = [each for each in changes.software_changes(self._state, state) if each.kind != "image"]
        self._add(Culprit(**dict(change)).but(lines=inside), state)

    def add_source(self, change: Change) -> None:
        commits = []
        try:
            if change.before and change.after and (source := _source(self._case)):
                commits = _source_commits(source, change.before, change.after)
        except SetupError as error:
            log.info("%s: the commits cannot be listed: %s", self._case.name, error)
        for culprit in commits or [Culprit(**dict(change))]:
            self._add(culprit, self._state.but(revision=culprit.after))

    def add_files(self, step: snapshots.Step) -> None:
        before, state = self._state.files, self._state.but(files=step.snapshot)
        assert before
        if step.commit:
            lines = list(self._lines_brought_by(step))
            for line in lines:
                state = changes.with_change(state, self._bad, line)
            self._add(_culprit_of(step.commit, REPOSITORY).but(lines=lines), state)
        elif step.kind is StepKind.REWIND:
            self._add(
                Culprit(kind="revision", name=REPOSITORY, before=before.commit, after=step.snapshot.commit), state
            )
        else:
            [path] = step.paths
            file = next(
                each for each in snapshots.diff(before.but(converted=False), step.snapshot) if each.path == path
            )
            culprit = Culprit(kind="file", name=path, before=file.before[:10], after=file.after[:10])
            self._add(culprit.but(uncommitted=step.kind is StepKind.UNCOMMITTED), state)

    def _lines_brought_by(self, step: snapshots.Step) -> Iterator[Change]:
        """The lines of the bad case that this commit wrote. They go with it, as its code may need them."""
        case, bad = self._case, self._bad
        if not case.suite or _path_in_tree(step.snapshot, case.suite.name) not in step.paths:
            return
        try:
            then = cases.same_case_in(cases.suite_at(step.snapshot, case.suite), case)
        except InputError:
            return
        if not then:
            return
        to_come = changes.definition_changes(cases.definition_of(then, None, False), bad.definition)
        for change in changes.software_changes(self._state, bad):
            if change.kind == "case" and change.name not in {each.name for each in to_come}:
                yield change
            if change.kind == "variable" and change.after and then.env.get(change.name) == bad.variables[change.name]:
                yield change


def _commit_that_pinned(case: Case, steps: list[snapshots.Step]) -> Commit | None:
    """The commit that moved the packages, where nothing else can have: it alone touched the requirement files."""
    environment = builder.for_machine(case.environment, gpu=_on_gpu(case))
    if environment.upgrade or not steps:
        return None
    files = {_path_in_tree(steps[0].snapshot, name) for name in included_files(environment)}
    touching = [step for step in steps if files.intersection(step.paths)]
    return touching[0].commit if len(touching) == 1 else None


def between_revisions(case: Case, good: str, bad: str) -> tuple[Side, list[Step]]:
    """The side at the good revision, and a step for each commit after it. It is a SetupError if some are missing."""
    source = _source(case)
    today = versions.todays_workspace(case)
    if source and any(versions.is_of_the_source(case, ref, _on_gpu(case), today) for ref in (good, bad)):
        first = source.commit(good)
        commits = _source_commits(source, first, source.commit(bad))
    else:
        old, new = snapshots.at_revision(case.root, good), snapshots.at_revision(case.root, bad)
        first = old.commit
        commits = [_culprit_of(commit, REPOSITORY) for commit in snapshots.commits_between(old, new, case.root)]
    steps = [Step(commit, Side(case, revision=commit.after, takes_untracked=True)) for commit in commits]
    return Side(case, revision=first, takes_untracked=True), steps


def _source_commits(source: Repository, good: str, bad: str) -> list[Culprit]:
    culprits, parent = [], good
    for each in source.between(good, bad):
        link = snapshots.commit_link(source.address, each.hash)
        culprits.append(_culprit_of(Commit(**each._asdict(), parent=parent, link=link), "source"))
        parent = each.hash
    return culprits


def _culprit_of(commit: Commit, name: str) -> Culprit:
    return Culprit(kind="revision", name=name, before=commit.parent, after=commit.hash).but(**_about(commit))


def _about(commit: Commit) -> dict[str, object]:
    described = commit.model_dump(include={"subject", "author", "link"})
    return described | {"commit": commit.hash, "files": commit.files[:_MOST_FILES]}


def _path_in_tree(snapshot: Snapshot, from_suite: str) -> str:
    return os.path.normpath(f"{snapshot.suite_folder}/{from_suite}")


def _source(case: Case) -> Repository | None:
    return versions.source_of(case, _on_gpu(case))


def _on_gpu(case: Case) -> bool:
    return bool(case.gpus and gpu_count())
