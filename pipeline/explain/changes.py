"""What differs between the records of two results."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name

from pipeline.explain.documents import Change, ChangeKind, Culprit
from pipeline.formatting import count
from pipeline.results import Result, Software

_CLOCK_NOISE = 0.03  # A clock that moved by a smaller share is not listed.
_MACHINE_PARTS = {"driver": "the driver", "cuda": "CUDA", "cpu": "the processor", "host": "the host"}


def software_changes(good: Software, bad: Software) -> list[Change]:
    """Empty where either side recorded nothing, as imported results do."""
    if not recorded(good) or not recorded(bad):
        return []
    return [
        *_differences("python", {"Python": good.python}, {"Python": bad.python}),
        *_differences("revision", {"source": good.revision}, {"source": bad.revision}),
        *_differences("package", _packages(good), _packages(bad)),
        *_differences("file", _hashes(good), _hashes(bad)),
        *_differences("variable", _variables(good), _variables(bad)),
    ]


def software_differs(good: Software, bad: Software) -> bool:
    return bool(software_changes(good, bad))


def recorded(software: Software) -> bool:
    return bool(software.python or software.packages or software.revision or software.sources)


def machine_changes(good: Result, bad: Result) -> list[Change]:
    changes = []
    kinds: list[ChangeKind] = ["driver", "cuda", "cpu", "host"]
    for kind in kinds:
        before, after = getattr(good.hardware, kind), getattr(bad.hardware, kind)
        if before and after and before != after:
            changes.append(Change(kind=kind, name=kind, before=before, after=after))
    if good.telemetry and bad.telemetry:
        for name, field in {"SM clock": "sm_clock_mhz", "memory clock": "memory_clock_mhz"}.items():
            before, after = getattr(good.telemetry, field), getattr(bad.telemetry, field)
            if before and after and abs(after / before - 1) > _CLOCK_NOISE:
                changes.append(Change(kind="clock", name=name, before=f"{before:.0f} MHz", after=f"{after:.0f} MHz"))
        throttling = [{"throttling": ", ".join(sorted(each.throttled))} for each in (good.telemetry, bad.telemetry)]
        changes += _differences("clock", *throttling)
    return changes


def cause_key(good: Result | None, bad: Result) -> str:
    """Equal for cases that saw the same change. Clocks and host names vary by the case, so they are left out."""
    changes = software_changes(good.software, bad.software) if good else []
    if good and not changes:
        changes = [change for change in machine_changes(good, bad) if change.kind in ("driver", "cuda")]
    if not changes:
        return f"machine:{bad.executor}"
    return hashlib.sha256(repr([(each.kind, each.name, each.after) for each in changes]).encode()).hexdigest()[:16]


def with_changes(good: Software, bad: Software, changes: list[Change]) -> Software:
    """The good software, with only these parts taken from the bad."""
    kinds = {change.kind for change in changes}

    def mixed(kind: ChangeKind, old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
        names = {change.name for change in changes if change.kind == kind}
        return {k: v for k, v in old.items() if k not in names} | {k: v for k, v in new.items() if k in names}

    return good.but(
        python=bad.python if "python" in kinds else good.python,
        revision=bad.revision if "revision" in kinds else good.revision,
        packages=mixed("package", _packages(good), _packages(bad)),
        sources=mixed("file", good.sources, bad.sources),
        variables=mixed("variable", good.variables, bad.variables),
    )


def in_order(changes: list[Change]) -> list[Change]:
    """What is new comes first and what is gone comes last, so that few states on the way lack something they need."""
    kinds = ["python", "package", "revision", "file", "variable"]
    return sorted(changes, key=lambda change: (bool(change.before), not change.after, kinds.index(change.kind)))


def label(change: Change) -> str:
    if change.kind == "revision":
        return f"commit {change.after[:10]}"
    return change.name if change.kind == "file" else f"{change.name} {change.after or 'removed'}"


def describe(change: Change) -> str:
    """As a clause: "torch went from 2.10.0 to 2.11.0"."""
    name, before, after = change.name, change.before, change.after
    if change.kind == "revision" and before and after:
        if isinstance(change, Culprit) and change.subject:
            return f'commit {after[:10]} ("{change.subject}") landed'
        return f"the source went from {before[:10]} to {after[:10]}"
    if change.kind == "file":
        if before and after:
            return f"{name} was edited"
        return f"{name} is newly imported" if after else f"{name} is no longer imported"
    if before and after:
        return f"{_MACHINE_PARTS.get(change.kind, name)} went from {before} to {after}"
    if change.kind == "package":
        return f"{name} {after} was installed" if after else f"{name} {before} was removed"
    if change.kind == "variable":
        return f"{name} was set to {after}" if after else f"{name} was unset"
    return f"{name} is now {after or 'none'}"


def describe_all(changes: list[Change]) -> str:
    if len(changes) <= 2:
        return " and ".join(map(describe, changes))
    return f"{describe(changes[0])}, with {count(len(changes) - 1, 'other change')}"


def describe_range(changes: Sequence[Change]) -> str:
    """Of changes that were not told apart."""
    if all(change.kind == "revision" for change in changes):
        return f"the cause is among the {len(changes)} commits {changes[0].before[:10]}..{changes[-1].after[:10]}"
    more = f" and {len(changes) - 3} more" if len(changes) > 3 else ""
    return f"the cause is among {', '.join(map(label, changes[:3]))}{more}"


def _differences(kind: ChangeKind, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name, "") != new.get(name, ""):
            yield Change(kind=kind, name=name, before=old.get(name, ""), after=new.get(name, ""))


def _packages(software: Software) -> dict[str, str]:
    return {canonicalize_name(name): version for name, version in software.packages.items()}


def _hashes(software: Software) -> dict[str, str]:
    return {path: hashlib.sha256(text.encode()).hexdigest()[:10] for path, text in software.sources.items()}


def _variables(software: Software) -> dict[str, str]:
    return {name: value or '""' for name, value in software.variables.items()}
