"""What differs between the records of two results. It is all read from the records alone."""

import hashlib
import json
import shlex
from collections.abc import Iterator, Mapping

from packaging.utils import canonicalize_name

from pipeline.explain.documents import REPOSITORY, Change, ChangeKind
from pipeline.results import Result, Software
from pipeline.results.software import CaseDefinition

_CLOCK_NOISE = 0.03  # A clock that moved by a smaller share is not listed.
_PARAMS = "params."  # starts the name of a line of the case that sets a parameter
# The lines of a case that must change together when a function becomes a command, or the reverse.
_KIND_OF_CASE = {"workload", "command", "service", "ready", "format", "output", "pattern", "units"}


def software_changes(good: Software, bad: Software) -> list[Change]:
    """All that differs, with the user's files as one change. Empty where either side recorded nothing."""
    if not good.is_recorded or not bad.is_recorded:
        return []
    return [
        *_differences("image", {"the image": good.image}, {"the image": bad.image}),
        *_differences("python", {"Python": good.python}, {"Python": bad.python}),
        *_differences("revision", {"source": good.revision}, {"source": bad.revision}),
        *_differences("package", _packages(good), _packages(bad)),
        *_change_of_files(good, bad),
        *definition_changes(good.definition, bad.definition),
        *_differences("variable", _variables(good), _variables(bad)),
    ]


def _change_of_files(good: Software, bad: Software) -> list[Change]:
    old, new = good.used_files, bad.used_files
    if not old or not new or old.tree == new.tree:
        return []
    if old.commit and new.commit and old.commit != new.commit:
        return [Change(kind="revision", name=REPOSITORY, before=old.commit, after=new.commit)]
    return [Change(kind="files", name="the files", before=old.tree[:10], after=new.tree[:10])]


def definition_changes(good: CaseDefinition | None, bad: CaseDefinition | None) -> list[Change]:
    """The lines of the case that differ."""
    return list(_differences("case", _lines(good), _lines(bad))) if good and bad else []


def data_changes(good: Software, bad: Software) -> list[Change]:
    """The files that were read both times and are in no snapshot, where their size or time differs."""
    if not good.reads or not bad.reads:
        return []
    from pipeline.snapshots import changed_stamps  # That package is slow to import, and reports need this module.

    before, after = good.reads.stamps, bad.reads.stamps
    return [
        Change(kind="data", name=path, before=f"{before[path].size:,} bytes", after=f"{after[path].size:,} bytes")
        for path in changed_stamps(before, after)
    ]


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
    """Equal for cases that saw the same changes. Only `Culprit.identity` says that they have the same cause.

    Clocks and host names vary by the case, so they are left out.
    """
    changes = software_changes(good.software, bad.software) if good else []
    if good and not changes:
        changes = [change for change in machine_changes(good, bad) if change.kind in ("driver", "cuda")]
    if not changes:
        return f"machine:{bad.executor}"
    return hashlib.sha256(repr([(each.kind, each.name, each.after) for each in changes]).encode()).hexdigest()[:16]


def with_change(software: Software, bad: Software, change: Change) -> Software:
    """The software, with this one part taken from the bad software. Files are not among the parts."""
    match change.kind:
        case "python":
            return software.but(python=bad.python)
        case "image":
            return software.but(image=bad.image, python=bad.python, packages=bad.packages, revision=bad.revision)
        case "revision":
            return software.but(revision=change.after)
        case "package":
            return software.but(packages=_with_entry(_packages(software), _packages(bad), change.name))
        case "variable":
            return software.but(variables=_with_entry(software.variables, bad.variables, change.name))
    assert software.definition and bad.definition, "any other change is a line of the case"
    return software.but(definition=_with_line(software.definition, bad.definition, change.name))


def _with_line(old: CaseDefinition, new: CaseDefinition, name: str) -> CaseDefinition:
    if name.startswith(_PARAMS):
        return old.but(params=_with_entry(old.params, new.params, name.removeprefix(_PARAMS)))
    is_another_kind = bool(old.command) != bool(new.command)
    names = _KIND_OF_CASE if is_another_kind and name in _KIND_OF_CASE else {name}
    return old.but(**{each: getattr(new, each) for each in names})


def _with_entry(old: Mapping[str, object], new: Mapping[str, object], name: str) -> dict[str, object]:
    others = {key: value for key, value in old.items() if key != name}
    return others | {name: new[name]} if name in new else others


def _differences(kind: ChangeKind, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name, "") != new.get(name, ""):
            yield Change(kind=kind, name=name, before=old.get(name, ""), after=new.get(name, ""))


def _packages(software: Software) -> dict[str, str]:
    return {canonicalize_name(name): version for name, version in software.packages.items()}


def _variables(software: Software) -> dict[str, str]:
    return {name: value or '""' for name, value in software.variables.items()}


def _lines(definition: CaseDefinition) -> dict[str, str]:
    """Each key that is set, with its value as a person would write it."""
    lines = {f"{_PARAMS}{name}": json.dumps(value, sort_keys=True) for name, value in definition.params.items()}
    for name, value in definition.model_dump(exclude={"params", "uses_files"}, exclude_defaults=True).items():
        if isinstance(value, list):
            lines[name] = shlex.join(value)
        elif isinstance(value, float):
            lines[name] = f"{value:.15g}"
        else:
            lines[name] = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return lines
