"""What changed between two profiles of one step. Kernels are grouped by operator, so a renamed kernel is not news."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from pipeline.explain.documents import Cause, CauseChange, CauseKind, KernelDiff
from pipeline.explain.kernel_summary import OTHER_CALL_COUNT, summarise
from pipeline.explain.places import by_place, describe_place, has_places, place_of, total_calls, total_ms
from pipeline.explain.replacements import find_replacements
from pipeline.results import Profile, ProfileRow


class _Noise(NamedTuple):
    """How far a time moves by chance, as shares. A change must pass both to count."""

    of_itself: float
    of_step: float


# Kernel times repeat within a percent. Whatever depends on the host moves by tens of percents on a shared machine.
_DEVICE_NOISE = _Noise(of_itself=0.03, of_step=0.005)
_ALL_KERNELS_NOISE = _Noise(of_itself=0.02, of_step=0.01)
_HOST_NOISE = _Noise(of_itself=0.25, of_step=0.10)
# Where the number of calls changed too, the host's time has a reason to move, so less evidence is needed.
_HOST_NOISE_WITH_OTHER_CALLS = _Noise(of_itself=0.1, of_step=0.02)

_MOST_OF_THE_CHANGE = 0.6  # A cause names a place only if this share of its change happened there.
_SIZES = re.compile(r"(?<![A-Za-z])\d+|\d{2,}")


def diff_profiles(before: Profile, after: Profile) -> KernelDiff:
    """Say which parts of a step changed beyond noise, and what replaced what."""
    before = _with_operators_of(after, before)
    causes = _ranked(_causes(before, after), got_slower=after.step_ms >= before.step_ms)
    replacements = find_replacements(before.rows, after.rows)
    return KernelDiff(
        changed=bool(causes),
        summary=summarise(causes, replacements),
        before_ms=before.step_ms,
        after_ms=after.step_ms,
        split=_change_by(lambda row: row.kind, before.rows, after.rows),
        causes=causes,
        replacements=replacements,
        warnings=_warnings(before, after),
    )


def _with_operators_of(after: Profile, before: Profile) -> Profile:
    """Give each kernel that has only changed hands its new operator. All do when a step becomes a CUDA graph."""
    old_pairs, new_pairs = ({(row.name, row.operator) for row in profile.rows} for profile in (before, after))
    stayed = {name for name, _ in old_pairs & new_pairs}
    # Of several new operators, the one that takes the most time comes last, and wins.
    moved = {row.name: row.operator for row in sorted(after.rows, key=lambda row: row.ms) if row.name not in stayed}
    return before.but(rows=[row.but(operator=moved[row.name]) if row.name in moved else row for row in before.rows])


def _causes(before: Profile, after: Profile) -> list[Cause]:
    old, new = _group(before), _group(after)
    causes = []
    old_rest: list[ProfileRow] = []
    new_rest: list[ProfileRow] = []
    for kind, name in sorted(old.keys() | new.keys()):
        cause = _cause(kind, name, old[kind, name], new[kind, name])
        if kind == CauseKind.IDLE:
            cause = cause.but(calls_before=_launches(before, cause.phase), calls_after=_launches(after, cause.phase))
        if _stands_out(cause, _noise_of(cause, before, after), before):
            causes.append(cause)
        elif kind in (CauseKind.KERNEL, CauseKind.OPERATOR):
            old_rest += old[kind, name]
            new_rest += new[kind, name]

    # A lower clock slows everything a little, and nothing much.
    kind, noise = (CauseKind.KERNEL, _ALL_KERNELS_NOISE) if after.busy_ms else (CauseKind.OPERATOR, _HOST_NOISE)
    rest = _cause(kind, f"all other {kind}s", old_rest, new_rest)
    if _stands_out(rest, noise, before):
        causes.append(rest.but(kernel_before="", kernel_after=""))
    return causes


def _ranked(causes: list[Cause], got_slower: bool) -> list[Cause]:
    """Those that point the way the step went come first, largest first."""

    def agrees(cause: Cause) -> bool:
        return (cause.delta_ms > 0) == got_slower

    if any(cause.kind != CauseKind.IDLE and agrees(cause) for cause in causes):
        # Idle time shrinks when kernels grow into it, which is no gain.
        causes = [cause for cause in causes if cause.kind != CauseKind.IDLE or agrees(cause)]
    return sorted(causes, key=lambda cause: (not agrees(cause), -abs(cause.delta_ms)))


def _group(profile: Profile) -> defaultdict[tuple[CauseKind, str], list[ProfileRow]]:
    """The rows of each possible cause, by its kind and name."""
    groups = defaultdict(list)
    for row in profile.rows:
        kind = CauseKind(row.kind)
        if kind == CauseKind.IDLE and row.phase:
            name = f"{row.name} in {_without_sizes(row.phase)}"
        elif kind in (CauseKind.IDLE, CauseKind.COPY):
            name = row.name
        else:
            name = row.operator or row.name
        groups[kind, name].append(row)
    return groups


def _without_sizes(phase: str) -> str:
    # Servers put each batch's sizes in their annotations.
    return _SIZES.sub("N", phase)


def _launches(profile: Profile, phase: str) -> float:
    phase = _without_sizes(phase)
    return total_calls(row for row in profile.rows if row.kind != CauseKind.IDLE and _without_sizes(row.phase) == phase)


def _cause(kind: CauseKind, name: str, old: list[ProfileRow], new: list[ProfileRow]) -> Cause:
    before_ms, after_ms = total_ms(old), total_ms(new)
    if not old:
        change = CauseChange.APPEARED
    elif not new:
        change = CauseChange.VANISHED
    else:
        change = CauseChange.SLOWER if after_ms > before_ms else CauseChange.FASTER

    by_phase = _change_by(lambda row: row.phase, old, new)
    by_kernel = (
        _change_by(lambda row: row.name, old, new) if kind in (CauseKind.KERNEL, CauseKind.COMMUNICATION) else {}
    )
    cause = Cause(
        name=name,
        kind=kind,
        change=change,
        delta_ms=after_ms - before_ms,
        before_ms=before_ms,
        after_ms=after_ms,
        calls_before=total_calls(old),
        calls_after=total_calls(new),
        phase=max(by_phase, key=lambda phase: abs(by_phase[phase]), default=""),
        kernel_before=min((k for k, ms in by_kernel.items() if ms < 0), key=by_kernel.__getitem__, default=""),
        kernel_after=max((k for k, ms in by_kernel.items() if ms > 0), key=by_kernel.__getitem__, default=""),
    )
    return _with_place(cause, old, new)


def _with_place(cause: Cause, old: list[ProfileRow], new: list[ProfileRow]) -> Cause:
    """Add the place where most of the change happened, if there is one."""
    # Against rows with no places, all the time of a place would look new.
    if not cause.delta_ms or not all(has_places(rows) for rows in (old, new) if rows):
        return cause
    shares = {place: ms / cause.delta_ms for place, ms in _change_by(place_of, old, new).items()}
    place = max(shares, key=shares.__getitem__)
    if not place or shares[place] < _MOST_OF_THE_CHANGE:
        return cause
    old_there, new_there = by_place(old)[place], by_place(new)[place]
    return cause.but(
        where=describe_place(place, new_there or old_there),
        shape_before=old_there[0].shape if old_there else "",
        shape_after=new_there[0].shape if new_there else "",
    )


def _change_by(key: Callable[[ProfileRow], str], old: list[ProfileRow], new: list[ProfileRow]) -> dict[str, float]:
    """The change in milliseconds, for each value of `key`."""
    change: dict[str, float] = defaultdict(float)
    for row in old:
        change[key(row)] -= row.ms
    for row in new:
        change[key(row)] += row.ms
    return change


def _noise_of(cause: Cause, before: Profile, after: Profile) -> _Noise:
    if cause.kind != CauseKind.IDLE and before.busy_ms and after.busy_ms:
        return _DEVICE_NOISE
    same_calls = abs(cause.calls_after - cause.calls_before) <= OTHER_CALL_COUNT * cause.calls_before
    return _HOST_NOISE if same_calls else _HOST_NOISE_WITH_OTHER_CALLS


def _stands_out(cause: Cause, noise: _Noise, before: Profile) -> bool:
    # A step that waits for its host would hide any kernel, so kernels are held to the device's time.
    step_ms = before.step_ms if cause.kind == CauseKind.IDLE else before.busy_ms or before.step_ms
    return abs(cause.delta_ms) > max(noise.of_itself * cause.before_ms, noise.of_step * step_ms)


def _warnings(before: Profile, after: Profile) -> list[str]:
    first, second = (each.hardware or ("a GPU" if each.busy_ms else "a CPU") for each in (before, after))
    both_on_gpus = before.busy_ms and after.busy_ms
    might_be_the_same = both_on_gpus and not (before.hardware and after.hardware)
    if first == second or might_be_the_same:
        return []
    return [f"The traces come from different hardware: {first} and {second}."]
