"""Find what replaced what: operations that vanished from a part of the model while others appeared there."""

import re
from collections import defaultdict
from collections.abc import Iterable

from pipeline.explain.documents import Replacement
from pipeline.explain.kernel_summary import OTHER_CALL_COUNT
from pipeline.explain.places import describe_place, has_places, is_within, place_of, total_calls, total_ms
from pipeline.results import ProfileRow

_FUSED_ATTENTION = re.compile(r"(flash|efficient|cudnn|fused)_att(entio)?n|flashatt|fmha", re.I)
# What the names of one operation differ by: its namespace, its backward pass, and its in-place and internal forms.
_DECORATION = re.compile(r"^aten::_*(native_|safe_)?|(_backward(_data)?|_grad|_)$")
# These come with almost any rewrite, and often take the most time, but they do not say what the rewrite was.
_GLUE = {
    *("copy", "clone", "contiguous", "to", "to_copy", "cat", "fill", "zero", "empty", "where", "masked_fill"),
    *("add", "sub", "mul", "div", "neg", "sum", "dropout", "bernoulli", "masked_scale"),
}
_SMALLEST_SHARE = 0.005  # of the step's work. An operation that took less is not missed.
_WORTH_NAMING = 0.1  # of the time of the largest operation in its list
_MOST_NAMED = 3
_CALL_TOLERANCE = 0.5  # Calls are averages over steps, so they need not be whole numbers.

_Operations = defaultdict[str, list[ProfileRow]]


def find_replacements(before: list[ProfileRow], after: list[ProfileRow]) -> list[Replacement]:
    """The replacements between two profiles' rows, largest first. Without places, the whole step is one place."""
    before, after = ([row for row in rows if row.kind in ("kernel", "operator")] for rows in (before, after))
    # Work that only moved, as when a module is renamed, is called as often as before in the step as a whole.
    recounted = _recounted(_by_operation(before), _by_operation(after))
    least_ms = _SMALLEST_SHARE * total_ms(before)
    both_have_places = has_places(before) and has_places(after)
    before, after = ([row for row in rows if operation_of(row) in recounted] for rows in (before, after))
    if not both_have_places:
        found = _replacement("", before, after, least_ms)
        return [found] if found else []

    by_place: dict[str, Replacement] = {}
    for place in sorted(set(map(place_of, before)) - {""}):  # A module comes before those inside it.
        if any(is_within(place, outer) for outer in by_place):
            continue
        old, new = ([row for row in rows if is_within(place_of(row), place)] for rows in (before, after))
        if found := _replacement(place, old, new, least_ms):
            by_place[place] = found
    return sorted(_merge_alike(by_place.values()), key=lambda each: -abs(each.delta_ms))


def operation_of(row: ProfileRow) -> str:
    """The name that a user knows an operator by. "aten::_softmax_backward_data" is "softmax"."""
    name = row.operator or row.name
    return "fused attention" if _FUSED_ATTENTION.search(name) else _DECORATION.sub("", name)


def _replacement(place: str, before: list[ProfileRow], after: list[ProfileRow], least_ms: float) -> Replacement | None:
    old, new = _by_operation(before), _by_operation(after)
    vanished = {name: rows for name, rows in old.items() if name not in new and total_ms(rows) > least_ms}
    appeared = {name: rows for name, rows in new.items() if name not in old and total_ms(rows) > least_ms}
    # Otherwise it happened in a module further in, which gets its own turn.
    happened_here = not place or any(place_of(row) == place for rows in vanished.values() for row in rows)
    if not vanished or not appeared or not happened_here:
        return None
    old_rows, new_rows = ([row for rows in group.values() for row in rows] for group in (vanished, appeared))
    old_phases, new_phases = ({row.phase for row in rows} for rows in (old_rows, new_rows))
    if not place and not old_phases & new_phases:  # Nothing suggests that the two have to do with each other.
        return None

    # A rewrite also calls some old operations more often. One that merely got slower is another matter.
    phases = old_phases | new_phases
    old, new = (_by_operation([row for row in rows if row.phase in phases]) for rows in (before, after))
    involved = _recounted(old, new, by_share=OTHER_CALL_COUNT)
    return Replacement(
        where=[describe_place(place, new_rows)] if place else [],
        old=_telling_names(vanished),
        new=_telling_names(appeared),
        delta_ms=sum(total_ms(new[name]) - total_ms(old[name]) for name in involved),
    )


def _by_operation(rows: list[ProfileRow]) -> _Operations:
    groups = defaultdict(list)
    for row in rows:
        groups[operation_of(row)].append(row)
    return groups


def _recounted(old: _Operations, new: _Operations, by_share: float = 0) -> set[str]:
    """The operations whose number of calls changed, by at least this share."""
    names = set()
    for name in old.keys() | new.keys():
        before, after = total_calls(old[name]), total_calls(new[name])
        if abs(after - before) >= max(_CALL_TOLERANCE, by_share * before):
            names.add(name)
    return names


def _telling_names(operations: dict[str, list[ProfileRow]]) -> list[str]:
    """The few operations that say most about a change, in alphabetical order so that noise does not reorder them."""
    times = {name: total_ms(rows) for name, rows in operations.items()}
    times = {name: ms for name, ms in times.items() if name not in _GLUE} or times
    longest = sorted(times, key=times.__getitem__, reverse=True)[:_MOST_NAMED]
    return sorted(name for name in longest if times[name] >= _WORTH_NAMING * times[longest[0]])


def _merge_alike(replacements: Iterable[Replacement]) -> list[Replacement]:
    """Make one of those that differ only in their place, as when every norm of a model is swapped."""
    merged: dict[tuple[tuple[str, ...], tuple[str, ...]], Replacement] = {}
    for each in sorted(replacements, key=lambda each: -abs(each.delta_ms)):
        key = (tuple(each.old), tuple(each.new))
        if first := merged.get(key):
            each = first.but(where=first.where + each.where, delta_ms=first.delta_ms + each.delta_ms)
        merged[key] = each
    return list(merged.values())
