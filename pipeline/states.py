"""The states that runs, cases and incidents can be in. Their values are stored, and shown in the views."""

from enum import StrEnum, auto
from typing import NamedTuple

Placement = tuple[str, str]  # a case's name and its executor's, as `Suite.placed` has them


class CaseKey(NamedTuple):
    """Names one measurement that a run plans."""

    case_name: str
    executor: str
    variant: str

    @property
    def placement(self) -> Placement:
        return self.case_name, self.executor


class RunKind(StrEnum):
    NIGHT = auto()
    TRIAL = auto()  # it gives verdicts, but stays out of the history
    IMPORT = auto()


class CaseState(StrEnum):
    """What a night says of a case. The first five are also the states of one series."""

    PASS = auto()
    IMPROVED = auto()
    LEARNING = auto()
    REGRESSED = auto()
    INCONCLUSIVE = auto()
    # These repeat the state of a result that gave no measurement.
    FAILED = auto()
    INVALID = auto()
    CONTAMINATED = auto()
    MISSING = auto()
    UNSUPPORTED = auto()


class Event(StrEnum):
    """What is new at one point of a series. Each is named like the flag of `detect.Judgement` that reports it."""

    OPENED = auto()
    WORSENED = auto()
    RECOVERED = auto()
    IMPROVED = auto()


class IncidentState(StrEnum):
    OPEN = auto()
    ACKNOWLEDGED = auto()
    ACCEPTED = auto()
    RECOVERED = auto()
    WITHDRAWN = auto()  # the nights that showed it were excluded
    ENDED = auto()  # its cases left the suite


UNRESOLVED = [IncidentState.OPEN, IncidentState.ACKNOWLEDGED]


class Release(StrEnum):
    """Why an incident let go of a series."""

    RECOVERED = auto()
    ACCEPTED = auto()
    WITHDRAWN = auto()  # the nights that showed its loss were excluded
    REPLACED = auto()  # another series goes on in its place
    REMOVED = auto()  # nothing measures it any more


class Evidence(StrEnum):
    """What decided a verdict."""

    PAIRED = auto()  # turns with the baseline
    HISTORY = auto()


class MessageKind(StrEnum):
    """Apprise's types of notification, and one of our own."""

    FAILURE = auto()
    JOINED = auto()  # a failure that the suite's targets know of, and that is news only to its cases' own
    WARNING = auto()
    SUCCESS = auto()
