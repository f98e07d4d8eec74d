"""What a page offers to do: a button for someone who may act, and for everyone else the command that does the same."""

import re
import shlex
from dataclasses import dataclass
from enum import StrEnum, auto

from pipeline.results import LOCAL
from pipeline.store.pages.runs import Run


class Reason(StrEnum):
    """Whether an action asks why."""

    NONE = auto()
    OPTIONAL = auto()
    REQUIRED = auto()


@dataclass(frozen=True)
class Offer:
    label: str
    effect: str
    command: str
    action: str  # its route in actions.py
    fields: dict[str, object]  # what that route is sent, beside the reason
    reason: Reason = Reason.NONE


def acknowledge(incident: int) -> Offer:
    return Offer(
        "Acknowledge",
        "Say that someone is on it. It stays unresolved.",
        f"nightbench incidents acknowledge {incident}",
        "acknowledge",
        {"incident": incident},
        Reason.OPTIONAL,
    )


def accept(incident: int) -> Offer:
    return Offer(
        "Accept",
        "Make the slower software the baseline, and its level the reference.",
        f"nightbench incidents accept {incident} --why REASON",
        "accept",
        {"incident": incident},
        Reason.REQUIRED,
    )


def exclude_or_include(run: Run) -> Offer:
    command = shlex.join(["nightbench", "exclude", run.run])
    if run.excluded_by:
        effect = "Let it count again, and work out the verdicts anew."
        return Offer("Take it back in", effect, f"{command} --undo", "include", {"run": run.run})
    effect = "Take this run out of the history, and work out the verdicts anew. Nothing is deleted."
    return Offer("Exclude", effect, f"{command} --why REASON", "exclude", {"run": run.run}, Reason.REQUIRED)


def rerun(cases: list[str]) -> Offer:
    command = shlex.join(["nightbench", "run", *(f"--case={name}" for name in cases)])
    subject = "this case" if len(cases) == 1 else f"these {len(cases)} cases"
    return Offer("Rerun", f"Measure {subject} again now, as a night.", command, "rerun", {"cases": cases})


def in_sql(function: str, *arguments: str) -> str:
    """The command that prints what one of the store's functions returns."""
    literals = ", ".join("'" + argument.replace("'", "''") + "'" for argument in arguments)
    query = f"SELECT * FROM {function}({literals})"
    if re.search(r'["$`\\!]', query):  # a shell would read these between double quotes
        return f"nightbench sql {shlex.quote(query)}"
    return f'nightbench sql "{query}"'


def tune(case: str, executor: str) -> Offer:
    words = ["nightbench", "tune", case]
    label = "Tune"
    if executor != LOCAL:
        words += ["--executor", executor]
        label = f"Tune on {executor}"
    effect = f"Search for a faster setting of {case}."
    return Offer(label, effect, shlex.join(words), "tune", {"case": case, "executor": executor})
