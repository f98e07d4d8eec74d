"""Put a kernel diff into one clause: where the time went."""

from pipeline.explain.documents import Cause, CauseKind, Replacement
from pipeline.formatting import quantity

OTHER_CALL_COUNT = 0.1  # When the number of calls moves by this share, the work itself has changed.

_LEADING_SHARE = 0.5  # A replacement leads the sentence if it costs this share of the largest cause.
_NEARLY_AS_LARGE = 0.2  # Causes with this share of the largest are told together with it.
_MOST_NAMED = 3
_LONGEST_NAME = 60


def summarise(causes: list[Cause], replacements: list[Replacement]) -> str:
    """Lead with what replaced what, where that explains the change, and otherwise with the largest causes."""
    if not causes:
        return ""
    largest = causes[0]
    for replacement in replacements:
        if replacement.delta_ms / largest.delta_ms >= _LEADING_SHARE:
            return describe_replacement(replacement)
    return _describe_idling(largest) if largest.kind == CauseKind.IDLE else _describe_work(causes)


def describe_replacement(replacement: Replacement) -> str:
    """For instance, "in transformer.h.*.attn, fused attention was replaced by bmm and softmax: +57 ms"."""
    verb = "was" if len(replacement.old) == 1 else "were"
    sign = "+" if replacement.delta_ms >= 0 else "-"
    old, new = ([name[:_LONGEST_NAME] for name in names] for names in (replacement.old, replacement.new))
    clause = f"{_listed(old)} {verb} replaced by {_listed(new)}: {sign}{_duration(replacement.delta_ms)}"
    places = replacement.where
    if len(places) > _MOST_NAMED:
        places = [*places[: _MOST_NAMED - 1], f"{len(places) - _MOST_NAMED + 1} other places"]
    return f"in {_listed(places)}, {clause}" if places else clause


def _describe_idling(cause: Cause) -> str:
    on_device = cause.name.startswith("device")
    clause = f"{'the device idles' if on_device else 'Python takes'} {_per_step(cause.delta_ms)}"
    if cause.phase:
        clause += f" in {cause.phase}"
    return clause + _call_counts(cause, "launches" if on_device else "calls")


def _describe_work(causes: list[Cause]) -> str:
    first = causes[0]
    alike = [each for each in causes if each.kind == first.kind and each.delta_ms / first.delta_ms > _NEARLY_AS_LARGE]
    alike = alike[:_MOST_NAMED]
    names = _listed([each.name[:_LONGEST_NAME] for each in alike])
    clause = f"{names} {'takes' if len(alike) == 1 else 'take'} {_per_step(sum(each.delta_ms for each in alike))}"

    if first.where and all(each.where == first.where for each in alike):
        clause = f"in {first.where}, {clause}"
        if first.shape_before and first.shape_after and first.shape_before != first.shape_after:
            return f"{clause}, on an input of {first.shape_after} in place of {first.shape_before}"
    if len(alike) == 1 and (counts := _call_counts(first, "launches" if first.kind == CauseKind.KERNEL else "calls")):
        return clause + counts
    if first.kernel_before and first.kernel_after and first.kernel_after != first.name:
        return f"{clause}, in other kernels than before"
    return clause


def _call_counts(cause: Cause, noun: str) -> str:
    """The tail of a clause, if the number of calls changed."""
    if not cause.calls_before or abs(cause.calls_after / cause.calls_before - 1) <= OTHER_CALL_COUNT:
        return ""
    return f", with {cause.calls_after:,.0f} {noun} in place of {cause.calls_before:,.0f}"


def _per_step(delta_ms: float) -> str:
    return f"{_duration(delta_ms)} {'more' if delta_ms > 0 else 'less'} a step"


def _duration(delta_ms: float) -> str:
    return quantity(abs(delta_ms) / 1e3, "s")


def _listed(names: list[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
