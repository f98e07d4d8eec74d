"""What changed between two profiles of one step, by operator, so that a renamed kernel is not news."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from pipeline.explain.documents import Cause, KernelDiff
from pipeline.formatting import quantity
from pipeline.results import Profile, ProfileRow


class _Noise(NamedTuple):
    """A change must pass both to count."""

    of_itself: float
    of_step: float


# Kernel times repeat within a percent. Whatever depends on the host moves by tens of percents on a shared machine.
_DEVICE = _Noise(0.03, 0.005)
_HOST = _Noise(0.25, 0.10)
_ALL_TOGETHER = _Noise(0.02, 0.01)
_OTHER_COUNT = 0.1  # when the number of calls moves this much, the work changed, and the host's time for it is no noise

_Groups = dict[tuple[str, str], list[ProfileRow]]


def diff_profiles(before: Profile, after: Profile) -> KernelDiff:
    old, new = _group(before, _moved(before, after)), _group(after, {})
    causes, rest = [], []
    for key in sorted(old.keys() | new.keys()):
        cause = _cause(key, old[key], new[key])
        if cause.kind == "idle":
            cause = cause.but(calls_before=_launches(before, cause.phase), calls_after=_launches(after, cause.phase))
        on_host = cause.kind == "idle" or not (before.busy_ms and after.busy_ms)
        same_work = abs(cause.calls_after - cause.calls_before) <= _OTHER_COUNT * cause.calls_before
        if _stands_out(cause, _DEVICE if not on_host else _HOST if same_work else _Noise(0.1, 0.02), before):
            causes.append(cause)
        elif cause.kind not in ("idle", "copy", "communication"):
            rest.append(key)
    # A lower clock slows everything a little, and nothing much.
    kind, name, noise = ("kernel", "kernels", _ALL_TOGETHER) if after.busy_ms else ("operator", "operators", _HOST)
    others = _cause((kind, f"all other {name}"), *([row for key in rest for row in side[key]] for side in (old, new)))
    if _stands_out(others, noise, before):
        causes.append(others.but(kernel_before="", kernel_after=""))

    direction = 1 if after.step_ms >= before.step_ms else -1
    if any(cause.kind != "idle" and cause.delta_ms * direction > 0 for cause in causes):
        # Idle time shrinks when kernels grow into it, which is no gain.
        causes = [cause for cause in causes if cause.kind != "idle" or cause.delta_ms * direction > 0]
    causes.sort(key=lambda cause: (cause.delta_ms * direction < 0, -abs(cause.delta_ms)))
    split: dict[str, float] = defaultdict(float)
    for sign, profile in ((-1, before), (1, after)):
        for row in profile.rows:
            split[row.kind] += sign * row.ms
    return KernelDiff(
        changed=bool(causes),
        summary=_summary(causes),
        before_ms=before.step_ms,
        after_ms=after.step_ms,
        split=split,
        causes=causes,
        warnings=_warnings(before, after),
    )


def _group(profile: Profile, operators: dict[str, str]) -> _Groups:
    groups: _Groups = defaultdict(list)
    for row in profile.rows:
        if row.kind == "idle":
            name = f"{row.name} in {_plain(row.phase)}" if row.phase else row.name
        else:
            name = row.name if row.kind == "copy" else operators.get(row.name, row.operator) or row.name
        groups[row.kind, name].append(row)
    return groups


def _moved(before: Profile, after: Profile) -> dict[str, str]:
    """The new operator of each kernel that has only changed hands, as all do when a step becomes a CUDA graph."""
    stayed = {
        name for name, _ in {(r.name, r.operator) for r in before.rows} & {(r.name, r.operator) for r in after.rows}
    }
    return {row.name: row.operator for row in sorted(after.rows, key=lambda row: row.ms) if row.name not in stayed}


def _plain(phase: str) -> str:
    # Servers put each batch's sizes in their annotations.
    return re.sub(r"(?<![A-Za-z])\d+|\d{2,}", "N", phase)


def _launches(profile: Profile, phase: str) -> float:
    return sum(row.calls for row in profile.rows if row.kind != "idle" and _plain(row.phase) == _plain(phase))


def _cause(key: tuple[str, str], old: list[ProfileRow], new: list[ProfileRow]) -> Cause:
    kind, name = key
    before, after = sum(row.ms for row in old), sum(row.ms for row in new)
    by_name: Counter[str] = Counter()
    by_phase: Counter[str] = Counter()
    for sign, rows in ((-1, old), (1, new)):
        for row in rows:
            by_name[row.name] += sign * row.ms  # type: ignore[assignment]
            by_phase[row.phase] += sign * row.ms  # type: ignore[assignment]
    ranked = by_name.most_common() if kind in ("kernel", "communication") else []
    return Cause.model_validate(
        {
            "name": name,
            "kind": kind,
            "change": "appeared" if not old else "vanished" if not new else "slower" if after > before else "faster",
            "delta_ms": after - before,
            "before_ms": before,
            "after_ms": after,
            "calls_before": sum(row.calls for row in old),
            "calls_after": sum(row.calls for row in new),
            "phase": max(by_phase, key=lambda phase: abs(by_phase[phase]), default=""),
            "kernel_before": ranked[-1][0] if ranked and ranked[-1][1] < 0 else "",
            "kernel_after": ranked[0][0] if ranked and ranked[0][1] > 0 else "",
        }
    )


def _stands_out(cause: Cause, noise: _Noise, before: Profile) -> bool:
    # A step that waits for its host would hide any kernel, so kernels are held to the device's time.
    whole = before.step_ms if cause.kind == "idle" else before.busy_ms or before.step_ms
    return abs(cause.delta_ms) > max(noise.of_itself * cause.before_ms, noise.of_step * whole)


def _summary(causes: list[Cause]) -> str:
    if not causes:
        return ""
    first = causes[0]
    # Those that matter nearly as much, and are of one kind with it, are told together.
    alike = [each for each in causes if each.kind == first.kind and each.delta_ms / first.delta_ms > 0.2][:3]
    alike = [first] if first.kind == "idle" else alike or [first]
    amount = quantity(abs(sum(each.delta_ms for each in alike)) / 1e3, "s")
    amount += f" {'more' if first.delta_ms > 0 else 'less'} a step"
    if first.kind == "idle":
        clause = f"the device idles {amount}" if first.name.startswith("device") else f"Python takes {amount}"
        clause += f" in {first.phase}" if first.phase else ""
    else:
        *others, last = [each.name[:60] for each in alike]
        clause = f"{', '.join(others)} and {last} take {amount}" if others else f"{last} takes {amount}"
    if len(alike) == 1 and first.calls_before and abs(first.calls_after / first.calls_before - 1) > _OTHER_COUNT:
        noun = "launches" if first.kind == "kernel" or first.name.startswith("device") else "calls"
        return f"{clause}, with {first.calls_after:,.0f} {noun} in place of {first.calls_before:,.0f}"
    replaced = first.kernel_before and first.kernel_after and first.kernel_after != first.name
    return f"{clause}, in other kernels than before" if replaced else clause


def _warnings(before: Profile, after: Profile) -> list[str]:
    first, second = (each.hardware or ("a GPU" if each.busy_ms else "a CPU") for each in (before, after))
    unknown = "a GPU" in (first, second) and before.busy_ms and after.busy_ms
    return [] if first == second or unknown else [f"The traces come from different hardware: {first} and {second}."]
