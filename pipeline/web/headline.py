"""The first sentence of the overview, of a run's page and of a comparison's."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum, auto

from pipeline.formatting import count
from pipeline.results import STALE_AFTER
from pipeline.states import CaseState, RunKind
from pipeline.store.comparisons import Checked
from pipeline.store.pages.cases import CaseRow
from pipeline.store.pages.runs import Run
from pipeline.web import wording


class Tone(StrEnum):
    GOOD = auto()
    WARN = auto()
    BAD = auto()
    QUIET = auto()


@dataclass(frozen=True)
class Headline:
    tone: Tone
    text: str
    stale_at: datetime | None = None  # after which a report on disk must take it back


def of_last_night(rows: Sequence[CaseRow], unresolved: int, now: datetime) -> Headline:
    """It is fine only when something was measured, lately, and all of it has an answer that is no loss."""
    incidents = count(unresolved, "unresolved incident")
    if not rows:
        if unresolved:
            return Headline(Tone.BAD, f"{incidents} in imported history")
        return Headline(Tone.QUIET, "No night has run yet")

    by_default = max(row.time for row in rows) + timedelta(seconds=STALE_AFTER)
    stale_at = min((row.stale_at for row in rows if row.stale_at), default=by_default)
    losses = [incidents] if unresolved else _losses(rows)
    doubts = _doubts(rows)
    if stale_at < now and not doubts:
        doubts = ["the results are stale"]
    tone, text = _sum_up(rows, losses, doubts, fine="Last night is fine")
    return Headline(tone, text, stale_at if stale_at > now else None)


def of_run(run: Run, rows: Sequence[CaseRow]) -> Headline:
    if run.excluded_by:
        return Headline(Tone.QUIET, "This run is excluded, so its verdicts do not count")
    if run.finished_at is None:
        return Headline(Tone.WARN, "This run is still going, or was interrupted")
    if not rows:
        return Headline(Tone.QUIET, "This run holds imported readings only")
    noun = "trial" if run.kind == RunKind.TRIAL else "night"
    return Headline(*_sum_up(rows, _losses(rows), _doubts(rows), fine=f"This {noun} is fine"))


def of_comparison(checked: Checked | None) -> Headline:
    if checked is None:
        return Headline(Tone.QUIET, "This comparison has not ended yet")
    found = checked.comparison
    if found.ratio is None:
        speed = "The speeds of A and B could not be compared"
    elif found.verdict == "same":
        speed = "B is as fast as A"
    elif found.verdict == "undecided":
        speed = "It is undecided whether B is slower"
    else:
        speed = f"B is {wording.loss(found.ratio - 1)} than A"
    tone = {"failed": Tone.BAD, "passed": Tone.GOOD}.get(checked.status, Tone.WARN)
    return Headline(tone, "; ".join([speed, *checked.failures]))


def _losses(rows: Sequence[CaseRow]) -> list[str]:
    regressed = sum(row.state == CaseState.REGRESSED and not row.muted for row in rows)
    return [count(regressed, "regressed case")] if regressed else []


def _doubts(rows: Sequence[CaseRow]) -> list[str]:
    if unanswered := sum(row.no_answer and not row.muted for row in rows):
        return [f"{count(unanswered, 'case')} with no answer"]
    if all(row.state == CaseState.UNSUPPORTED for row in rows):
        return ["nothing was measured"]
    return []


def _sum_up(rows: Sequence[CaseRow], losses: list[str], doubts: list[str], fine: str) -> tuple[Tone, str]:
    if losses or doubts:
        text = ", and ".join(losses + doubts)
        return Tone.BAD if losses else Tone.WARN, text[0].upper() + text[1:]
    if muted := sum(bool(row.muted) and (row.no_answer or row.state == CaseState.REGRESSED) for row in rows):
        return Tone.GOOD, f"{fine}, apart from {count(muted, 'muted case')}"
    return Tone.GOOD, fine
