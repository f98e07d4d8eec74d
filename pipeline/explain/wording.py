"""Changes in words. Each description is a clause, such as "torch went from 2.10.0 to 2.11.0"."""

from collections.abc import Sequence

from pipeline.explain.documents import REPOSITORY, Change, Culprit
from pipeline.formatting import count

_MACHINE_PARTS = {"driver": "the driver", "cuda": "CUDA", "cpu": "the processor", "host": "the host"}
_MOST_NAMED = 3
_SHORT_HASH = 10


def label(change: Change) -> str:
    """A short name for a change, and for the state of a bisection that ends with it."""
    if change.kind == "revision":
        return f"commit {change.after[:_SHORT_HASH]}"
    if change.kind in ("file", "files", "case"):
        return change.name
    if change.kind == "image" and change.after:
        return f"image {short_image(change.after)}"
    return f"{change.name} {change.after or 'removed'}"


def describe(change: Change) -> str:
    if not isinstance(change, Culprit):
        return _describe_difference(change)
    if change.kind == "image" and change.lines:
        return f"{_describe_difference(change)}, and with it {_some_of(list(map(_describe_difference, change.lines)))}"
    if not change.commit:
        clause = _describe_difference(change)
        return f"{clause} and not committed" if change.uncommitted else clause
    subject = f' ("{change.subject}")' if change.subject else ""
    author = f" by {change.author}" if change.author else ""
    files = f"changed {_some_of(change.files)}" if change.files else "landed"
    clause = f"commit {change.commit[:_SHORT_HASH]}{subject}{author} {files}"
    brought = change.lines if change.kind == "revision" else [change]
    return f"{clause}, so that {' and '.join(map(_describe_difference, brought))}" if brought else clause


def _describe_difference(change: Change) -> str:
    name, before, after = change.name, change.before, change.after
    match change.kind:
        case "revision" if before and after:
            what = "the repository" if name == REPOSITORY else "the source"
            return f"{what} went from {before[:_SHORT_HASH]} to {after[:_SHORT_HASH]}"
        case "image":
            before, after = short_image(before), short_image(after)
        case "file" if before and after:
            return f"{name} was edited"
        case "file":
            return f"{name} was added" if after else f"{name} was deleted"
        case "files" | "data":
            return f"{name} changed"
        case "case" if name == "outside_hash":
            return "the workload's file was edited"
        case "case":
            name = f"the case's `{name}`"
    if before and after:
        return f"{_MACHINE_PARTS.get(change.kind, name)} went from {before} to {after}"
    if change.kind == "package":
        return f"{name} {after} was installed" if after else f"{name} {before} was removed"
    if change.kind in ("variable", "case"):
        return f"{name} was set to {after}" if after else f"{name} was unset"
    return f"{name} is now {after or 'none'}"


def short_image(reference: str) -> str:
    """An image's reference without its registry, and with only the start of its digest."""
    repository, prefix, digest = reference.rpartition("/")[2].rpartition("sha256:")
    return repository + prefix + digest[:_SHORT_HASH]


def describe_all(changes: Sequence[Change]) -> str:
    if len(changes) <= 2:
        return " and ".join(map(describe, changes))
    return f"{describe(changes[0])}, with {count(len(changes) - 1, 'other change')}"


def describe_range(changes: Sequence[Change]) -> str:
    """Name changes that were not told apart."""
    if all(change.kind == "revision" for change in changes):
        span = f"{changes[0].before[:_SHORT_HASH]}..{changes[-1].after[:_SHORT_HASH]}"
        return f"the cause is among the {len(changes)} commits {span}"
    return f"the cause is among {_some_of([label(change) for change in changes])}"


def _some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
